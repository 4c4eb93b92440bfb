"""What a run's trials add up to. Every mean comes with its scored and attempted counts."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from statistics import median

from evalclimb.apps.sandbox import answers_within_reach
from evalclimb.cases.case import KINDS, SPLITS, Case
from evalclimb.errors import InconclusiveError
from evalclimb.frozen import Frozen, Result
from evalclimb.graders.diagnostics import Diagnostic, diagnose_scores, judged_grades
from evalclimb.models.spend import Role, spent
from evalclimb.project import RunRef
from evalclimb.review.admit import unreviewed
from evalclimb.stats.interval import mean_score
from evalclimb.stats.units import unit_means
from evalclimb.store.runs import RUNS, load_variants
from evalclimb.store.store import Store
from evalclimb.trials.trial import GRADER_ERROR, GRADES, TRIALS, Score


class PassRate(Frozen):
    score: float | None
    interval: tuple[float, float] | None
    cases: int
    scored: int
    attempted: int


class RunResult(PassRate, Result):
    """The headline leaves out synthetic cases where there are real ones."""

    run: str
    case_set: str
    variant: str
    splits: dict[str, PassRate]
    kinds: dict[str, PassRate]
    metrics: dict[str, PassRate]
    """Each grader on its own."""
    refused: int
    unscored: dict[str, int]
    """Trials by class."""
    inconclusive: bool
    calls: int
    cost_usd: float | None
    cost_by_role: dict[Role, float | None]
    median_latency_s: float | None
    unreviewed: int
    """Cases that no two reviewers have agreed on. Any at all make the result provisional."""
    diagnostics: list[Diagnostic]
    warnings: list[str]
    store: str

    @property
    def exit_code(self) -> int:
        return InconclusiveError.exit_code if self.inconclusive else 0


def pass_rate(
    scores: Sequence[Score],
    groups: Mapping[str, str],
    value: Callable[[Score], float | None] = lambda score: score.passed,
) -> PassRate:
    estimate = mean_score(unit_means(scores, groups, value).values())
    return PassRate(
        score=estimate.mean if estimate.n else None,
        interval=estimate.interval if estimate.n else None,
        cases=len({score.key.case_id for score in scores}),
        scored=sum(value(score) is not None for score in scores),
        attempted=len(scores),
    )


def summarise(ref: RunRef, cases: Mapping[str, Case], scores: Sequence[Score]) -> RunResult:
    store, spec = ref.store, ref.project.spec
    run, spend = store.read(RUNS, ref.run)[0], spent(store, ref.run)
    groups, splits, kinds = {}, {}, {}
    for case_id, case in cases.items():
        groups[case_id], splits[case_id], kinds[case_id] = case.group, case.split, case.kind
    real = [score for score in scores if kinds[score.key.case_id] != "synthetic"] or scores
    unscored = Counter(score.outcome for score in scores if score.passed is None)
    latencies = [score.latency_s for score in scores if score.passed is not None]

    def by(
        names: Mapping[str, str], order: Sequence[str], among: Sequence[Score]
    ) -> dict[str, PassRate]:
        parts: dict[str, list[Score]] = defaultdict(list)
        for score in among:
            parts[names[score.key.case_id]].append(score)
        return {name: pass_rate(parts[name], groups) for name in order if name in parts}

    def metric(name: str) -> PassRate:
        graded = [score for score in real if name in score.metrics or score.passed is None]
        return pass_rate(graded, groups, lambda score: score.metrics.get(name))

    return RunResult(
        **dict(pass_rate(real, groups)),
        run=run.id,
        case_set=run.case_set,
        variant=run.baseline,
        splits=by(splits, SPLITS, real),
        kinds=by(kinds, KINDS, scores),
        metrics={name: metric(name) for name in sorted({n for s in real for n in s.metrics})},
        refused=sum(score.outcome == "refused" for score in scores),
        unscored=dict(unscored.most_common()),
        inconclusive=not latencies or unscored.total() > spec.faults.max_unscored * len(scores),
        calls=spend.calls,
        cost_usd=spend.usd,
        cost_by_role=spend.by_role,
        median_latency_s=median(latencies) if latencies and not spec.app.logged else None,
        unreviewed=unreviewed(ref.project, cases),
        diagnostics=diagnose_scores(
            scores, load_variants(store, run.id), run.baseline, judged_grades(ref.project, run.id)
        ),
        warnings=[note for note in [answers_within_reach(spec.app)] if note],
        store=store.url,
    )


def example_errors(store: Store, run: str, classes: Iterable[str]) -> dict[str, str]:
    """The latest error of each class. They may quote a case, so no stored result holds them."""
    trials = store.arrow(TRIALS, run, ["outcome", "error"]).drop_null().to_pylist()
    errors = {row["outcome"]: row["error"] for row in trials}
    grades = store.arrow(GRADES, run, ["passed", "grader", "reason"])
    for row in grades.filter(grades["passed"].is_null()).to_pylist()[-1:]:
        errors[GRADER_ERROR] = f"{row['grader']}: {row['reason']}"
    return {name: errors[name] for name in classes if name in errors}
