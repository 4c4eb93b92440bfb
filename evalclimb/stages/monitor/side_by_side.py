"""Several prompts and models on the same cases, each paired with the first."""

from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import cast

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import ScoreTable, real_cases
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.engine.verdicts.decide import Policy, decide, decide_alone, verdicts
from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.case import UNSEALED
from evalclimb.ground.base.errors import InconclusiveError, InputError
from evalclimb.ground.base.figures import listed
from evalclimb.ground.base.frozen import Frozen, Result
from evalclimb.ground.base.variant import Variant
from evalclimb.stages.monitor.run_scores import Pairing

SIDE_BY_SIDE = "side-by-side"
MOST_VARIANTS = 24


class Contestant(Frozen):
    name: str
    variant: str
    score: float | None
    change: float | None
    interval: tuple[float, float] | None
    """Paired with the first variant, which has neither."""
    scored: int
    attempted: int
    cost_usd: float | None
    latency_s: float | None
    """The app's mean for one trial."""
    verdicts: list[Verdict]
    """Against the first variant, the deciding one first."""
    objections: list[str] = []
    """In words: the must-pass cases that it fails, and the guardrails that it breaks."""
    inconclusive: bool

    @property
    def vetoes(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.is_guardrail]

    @property
    def least_score(self) -> float:
        """Its score if every unscored trial had failed, so that losing hard cases never helps."""
        return (self.score or 0) * self.scored / self.attempted


class SideBySide(Result):
    run: str
    cases: int
    variants: list[Contestant]
    best: str | None
    """The name of the highest scorer among those with enough scores and no objection."""
    runner_up: str | None = None
    """The highest of the others that the best does not significantly beat; else the second."""
    lead: Verdict | None = None
    """On the best against the runner-up. It passes if the lead is statistically significant."""
    recommendation: str = ""
    """The result in words."""
    caution: str
    calls: int
    cost_usd: float | None
    report: str | None = None

    @property
    def exit_code(self) -> int:
        unsure = any(variant.inconclusive for variant in self.variants)
        return InconclusiveError.exit_code if unsure else 0


def named_variants(
    context: RunContext, models: Sequence[str], prompts: Sequence[str | Path], without: str | None
) -> dict[str, Variant]:
    """Returns each prompt on each model. One alone is set beside the app as it is."""
    eval_file, app, baseline = context.eval_file, context.spec.app, context.baseline()
    if isinstance(models, str) or isinstance(prompts, str | Path):
        raise InputError("Give `model` and `prompt` as lists.")
    if app.logged:
        raise InputError(f"{eval_file.path}: app.logged: recorded answers have no other variants.")
    if prompts and not baseline.files:
        raise InputError(f"prompt: {eval_file.path} names no prompt. Set app.system to its file.")
    first = next(iter(baseline.files), "")
    files = {str(path): baseline.files | {first: _read(Path(path))} for path in prompts}
    variants = {
        " on ".join(filter(None, [prompt, model])): Variant(
            files=files.get(prompt, baseline.files),
            model=model or baseline.model,
            effort=baseline.effort if model in ("", baseline.model) else None,
        )
        for prompt, model in product(files or [""], dict.fromkeys(models) or [""])
    }
    if without and not (models or prompts):
        variants = {"as it is": baseline}
    elif len(variants) == 1:
        variants = {"as it is": baseline} | variants
    if without:
        variants = {f"without {without}": _without(context, without)} | variants
    if len({variant.id for variant in variants.values()}) < len(variants):
        raise InputError("Two of the variants are the same. Name different prompts or models.")
    if len(variants) > MOST_VARIANTS:
        raise InputError(f"That makes {len(variants)} variants, and the most is {MOST_VARIANTS}.")
    return variants


def _without(context: RunContext, target: str) -> Variant:
    """Returns the app with an editable folder's files deleted, or an editable text left blank."""
    baseline = context.baseline()
    if not (gone := baseline.under(target)):
        known = listed(context.spec.app.editable) or "none"
        raise InputError(f"without: {target!r} is not among the app's editable files: {known}.")
    blank = {name: "" for name in gone if not context.targets.folder_of(name)}
    files = {name: text for name, text in baseline.files.items() if name not in gone}
    return baseline.model_copy(update={"files": files | blank})


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"prompt: cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"prompt: {path} is not UTF-8 text. Save it as UTF-8.") from None


def variant_names(run: LoadedRun) -> dict[str, str]:
    """Returns each variant's name by its id, the reference first."""
    return dict(cast(list[tuple[str, str]], run.record.options["variants"]))


def summarise_sides(run: LoadedRun) -> SideBySide:
    names, unsealed = variant_names(run), run.in_splits(*UNSEALED)
    table = run.table(real_cases(unsealed))
    rows = [_contestant(run, table, names, variant) for variant in names]
    fit = [row for row in rows if not (row.inconclusive or row.vetoes)]
    best, *others = sorted(fit, key=lambda row: -row.least_score) or [rows[0]]
    policy = Policy("quality", max_unscored=run.spec.faults.max_unscored)
    leads = {
        row.name: decide(Comparison(table[row.variant], table[best.variant]), policy)
        for row in others
    }
    runner_up = min(leads, key=lambda name: leads[name].passed, default=None)
    spend = run.spend
    return SideBySide(
        run=run.id,
        cases=len(table),
        variants=rows,
        best=best.name if fit else None,
        runner_up=runner_up,
        lead=leads[runner_up] if runner_up else None,
        caution=f"The best of {len(rows)} tends to score a little above its true level, because "
        "luck on these cases helped to pick it.",
        calls=spend.calls,
        cost_usd=spend.usd,
    )


def _contestant(
    run: LoadedRun, table: ScoreTable, names: Mapping[str, str], variant: str
) -> Contestant:
    first, scores = next(iter(names)), table[variant]
    pair, policy = Comparison(table[first], scores), Pairing.of(run.spec).policy
    is_paired = variant != first and pair.change.n > 0
    return Contestant(
        name=names[variant],
        variant=variant,
        score=scores.mean(),
        change=pair.change.mean if is_paired else None,
        interval=pair.change.interval if is_paired else None,
        scored=scores.scored,
        attempted=scores.attempted,
        cost_usd=None if scores.sums("cost").unknown.any() else scores.mean("cost"),
        latency_s=scores.mean("latency"),
        verdicts=verdicts(pair, policy),
        inconclusive=not decide_alone(scores, policy.max_unscored).passed,
    )
