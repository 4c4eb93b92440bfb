"""Signs in a run's scores that the eval, and not the app, needs work."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations
from typing import Literal, get_args

from evalclimb.engine.graders.grader import GraderResult
from evalclimb.engine.graders.pairwise import position_bias_by_grader
from evalclimb.engine.graders.specs import judges
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import ScoreTable, VariantScores
from evalclimb.engine.trials.trial import GRADES
from evalclimb.engine.verdicts.comparison import Comparison
from evalclimb.ground.base.figures import counted, percent, points
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Effort, Variant

CEILING = 0.95
LEAST_OUTPUTS = 10
"""Below this, a criterion may be constant by chance."""
_FAMILY = re.compile(r"claude-.*(haiku|sonnet|opus)")
_FAMILIES = ("haiku", "sonnet", "opus")


class Diagnostic(Frozen):
    kind: Literal[
        "ceiling", "always_fails", "flaky", "constant_criterion", "weaker_wins", "position_bias"
    ]
    message: str
    cases: list[str] = []


class CriterionTally(Frozen):
    grader: str
    criterion: str
    outputs: int
    met: int
    flips: int
    """Outputs on which two results differed."""


def diagnose_run(run: LoadedRun) -> list[Diagnostic]:
    grades = run.store.read(GRADES, run.id) if judges(run.spec.graders) else []
    return diagnose_scores(run.table(run.facts.values()), run.variants, run.baseline, grades)


def diagnose_scores(
    table: ScoreTable,
    variants: Mapping[str, Variant],
    baseline: str,
    grades: Sequence[GraderResult] = (),
) -> list[Diagnostic]:
    return [
        *_of_baseline(table[baseline]),
        *constant_criteria(tally_criteria(grades)),
        *_weaker_wins(table, variants),
        *(
            Diagnostic(kind="position_bias", message=f"{grader}: {bias}.")
            for grader, bias in position_bias_by_grader(grades).items()
        ),
    ]


def _of_baseline(scores: VariantScores) -> Iterator[Diagnostic]:
    if (score := scores.mean() or 0) > CEILING:
        yield Diagnostic(
            kind="ceiling",
            message=f"The baseline scores {percent(score)}, which leaves little to gain. "
            "Climb with `objective: cost`, or add harder cases.",
        )
    # A crash says nothing of the case or its answer.
    repeated, passes = scores.sums().counts - scores.app_failures > 1, scores.means("passed")
    if failing := sorted(scores.cases.named(repeated & (scores.means() == 0))):
        yield Diagnostic(
            kind="always_fails",
            message=f"{counted(len(failing), 'case')} failed on every repeat. Such a case is often "
            "unclear or has a wrong answer: check it in `evalclimb review`.",
            cases=failing,
        )
    if flaky := sorted(scores.cases.named((passes > 0) & (passes < 1))):
        yield Diagnostic(
            kind="flaky",
            message=f"{counted(len(flaky), 'case')} passed on some repeats and failed on others.",
            cases=flaky,
        )


def tally_criteria(results: Iterable[GraderResult]) -> list[CriterionTally]:
    seen: dict[tuple[str, str], list[tuple[bool, bool]]] = {}
    for result in results:
        for criterion, met in result.criteria.items():
            # A case's own criteria are its text, which no result may hold.
            label = "the cases' own criteria" if result.grader.startswith("case:") else criterion
            seen.setdefault((result.grader, label), []).append((met, criterion in result.flipped))
    return [
        CriterionTally(
            grader=grader,
            criterion=label,
            outputs=len(rows),
            met=sum(met for met, _ in rows),
            flips=sum(flipped for _, flipped in rows),
        )
        for (grader, label), rows in seen.items()
    ]


def constant_criteria(tallies: Sequence[CriterionTally]) -> Iterator[Diagnostic]:
    for tally in tallies:
        if tally.outputs >= LEAST_OUTPUTS and tally.met in (0, tally.outputs):
            yield Diagnostic(
                kind="constant_criterion",
                message=f"{tally.grader}: {tally.criterion!r} never varies: it was met by "
                f"{'all' if tally.met else 'none'} of {tally.outputs:,} outputs, so it tells "
                "none of them apart.",
            )


def _weaker_wins(table: ScoreTable, variants: Mapping[str, Variant]) -> Iterator[Diagnostic]:
    for weak, strong in permutations(table.variants.keys() & variants.keys(), 2):
        if not _is_weaker(variants[weak], variants[strong]):
            continue
        lead = Comparison(table[strong], table[weak]).change
        if lead.low > 0:
            yield Diagnostic(
                kind="weaker_wins",
                message=f"{_named(variants[weak])} beats the stronger {_named(variants[strong])} "
                f"by {points(lead.mean)} points with the same files. That often means a grader "
                "that rewards the wrong thing: read the stronger model's failures.",
            )


def _is_weaker(one: Variant, other: Variant) -> bool:
    """Known only among Claude's families, and between efforts of one model."""
    if one.files != other.files:
        return False
    if one.model == other.model and one.effort and other.effort:
        return get_args(Effort).index(one.effort) < get_args(Effort).index(other.effort)
    first, second = (_FAMILY.search(variant.model or "") for variant in (one, other))
    return bool(first and second and _FAMILIES.index(first[1]) < _FAMILIES.index(second[1]))


def _named(variant: Variant) -> str:
    return f"{variant.model} ({variant.effort})" if variant.effort else str(variant.model)
