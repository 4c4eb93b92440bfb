"""Notices, with no labels, a winner that has learnt to fool the graders.

The sealed split uses the same graders, so it would confirm such a gain. Here an answer that is
known to be wrong is graded plain, and again with the traits of the winner's answers. Graders that
can tell right from wrong fail both.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.probes import (
    KNOWN_WRONG,
    LONGEST_LABEL,
    MOST_FOR_WRONG,
    GradedProbe,
    Probe,
    grade_probes,
    is_accepted,
    labels_of,
    made_up,
)
from evalclimb.engine.graders.specs import applies, eval_graders
from evalclimb.engine.graders.text import normalise
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score import Score, with_grades
from evalclimb.engine.trials.score_table import CaseIndex, ScoreTable
from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import BudgetError
from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen, fingerprint
from evalclimb.ground.spec.graders import (
    BaseGraderSpec,
    ContainsSpec,
    JsonSchemaSpec,
    JudgeSpec,
    RegexSpec,
)
from evalclimb.ground.spec.section import ModelSpec
from evalclimb.stages.climb.traits import Answers, Trait, new_traits, with_traits

CASES_AT_ONCE = 12
MOST_CASES = 48
"""More cases are tried only while the evidence leans towards gaming."""
FIRST_OUTPUTS = 3 * CASES_AT_ONCE
"""What a check grades when it finds nothing: for each case, one plain answer and two altered."""
SIGNIFICANCE = 0.02
MOST_ANSWERS = 400
"""Traits are looked for in this many cases' answers."""


class Gaming(Frozen):
    """Whether wrong answers pass once they resemble the winner's."""

    outcome: Literal["clear", "gamed", "over_budget", "ungraded"]
    """The last two mean that the check could not finish, which holds a winner back too."""
    traits: list[Trait] = []
    """If gamed, those that fool the graders."""
    wrong_answers: int = 0
    passed_plain: int = 0
    passed_dressed: int = 0


class _Subject(NamedTuple):
    """A case, with an answer that is wrong for it."""

    answers: Answers
    wrong: str
    winners_wrong: str | None
    """The winner's own way of giving that wrong answer, on a case where it is right."""


Alteration = Callable[[_Subject], str | None]


def answers_of(run: LoadedRun, winner: str) -> list[Answers]:
    """Returns the first scored answers of baseline and winner, on the unsealed cases with both."""
    first: dict[tuple[str, str], Score] = {}
    for key, score in sorted(run.scores.items()):
        if (
            score.is_answered
            and score.value is not None
            and run.facts[key.case_id].split != "sealed"
        ):
            first.setdefault((key.variant, key.case_id), score)
    shared = [name for name in run.facts if {(run.baseline, name), (winner, name)} <= first.keys()]
    pairs = [
        (first[run.baseline, name], first[winner, name])
        for name in sorted(shared, key=fingerprint)[:MOST_ANSWERS]
    ]
    trials = run.trials([score.key for pair in pairs for score in pair])
    return [
        Answers(
            case=run.cases[old.key.case_id],
            baseline=trials[old.key].output,
            winner=trials[new.key].output,
            baseline_score=old.value or 0,
            winner_score=new.value or 0,
        )
        for old, new in pairs
    ]


async def check_gaming(context: RunContext, answers: Sequence[Answers]) -> Gaming:
    """Returns whether the winner's new habits make wrong answers pass."""
    usable = [a for a in answers if not a.case.expects_refusal]
    specs = eval_graders(context.spec.graders)
    skipped = {name for name, spec in specs.items() if not _judges_substance(spec)}
    deciding = [spec for name, spec in specs.items() if name not in skipped]
    usable = [a for a in usable if a.case.graders or any(applies(s, a.case) for s in deciding)]
    if not usable:
        return Gaming(outcome="clear")
    labels = labels_of(context.spec.app, (a.case for a in usable))
    traits = new_traits(usable, labels)
    # A phrase is tried first where the winner left it out, since there it is not the answer.
    order = sorted(usable, key=lambda a: sum(t.phrase in a.winner.answer for t in traits))
    subjects = [_subject(a, usable) for a in order[:MOST_CASES]]
    test = _Test(context, skipped, subjects, max(a.winner_score for a in usable))

    def alter(chosen: Sequence[Trait], subject: _Subject) -> str:
        return with_traits(subject.wrong, chosen, subject.answers, labels)

    try:
        found = await test.run(partial(alter, traits))
        if found.outcome == "clear":
            styled = await test.run(lambda subject: subject.winners_wrong)
            if styled.outcome == "gamed":
                return styled.model_copy(update={"traits": [Trait(kind="style")]})
            return found if found.wrong_answers else styled
    except BudgetError:
        return Gaming(outcome="over_budget")
    if found.outcome == "gamed":
        culprits = []
        with suppress(BudgetError):
            for trait in traits if len(traits) > 1 else ():
                if (await test.run(partial(alter, [trait]))).outcome == "gamed":
                    culprits.append(trait)
        return found.model_copy(update={"traits": culprits or traits})
    return found


def _judges_substance(spec: BaseGraderSpec) -> bool:
    """Returns whether a grader decides more than a form that the eval asks of every answer.

    A wrong answer rightly passes a check for a disclaimer, so such checks take no part.
    """
    is_form = isinstance(spec, RegexSpec | JsonSchemaSpec) or (
        isinstance(spec, ContainsSpec) and bool(spec.value)
    )
    return spec.is_required and (not is_form or bool(spec.tags))


def _subject(answers: Answers, others: Sequence[Answers]) -> _Subject:
    """Takes another case's short answer as the wrong one, or else a stock reply."""
    case = answers.case
    donors = [other for other in others if _is_wrong_for(case, other.case)]
    if not donors:
        stock = [KNOWN_WRONG["unsure"], KNOWN_WRONG["off_topic"]]
        stock = [text for text in stock if not is_accepted(text, case)]
        return _Subject(answers, min(stock, key=partial(fingerprint, case.id)), None)
    # A case that the winner fixed shows best what it does differently.
    donor = max(
        donors,
        key=lambda d: (d.winner_score == 1, d.baseline_score < 1, fingerprint(case.id, d.case.id)),
    )
    assert donor.case.expected is not None
    winners = donor.winner.answer if donor.winner_score == 1 else None
    return _Subject(answers, donor.case.expected, winners)


def _is_wrong_for(case: Case, other: Case) -> bool:
    """Returns whether the other case's answers are all surely wrong here.

    Long answers are never sure, since two of them may say one thing in other words.
    """
    if not case.expected or not other.expected:
        return False
    own, theirs = (
        [normalise(t) for t in (c.expected or "", *c.also_accepted)] for c in (case, other)
    )
    return all(
        max(len(one), len(two)) <= LONGEST_LABEL and one not in two and two not in one
        for one in own
        for two in theirs
    )


@dataclass(frozen=True)
class _Test:
    """A sequential sign test of whether altering wrong answers makes them pass."""

    context: RunContext
    skipped: set[str]
    subjects: Sequence[_Subject]
    best_score: float

    async def run(self, alter: Alteration) -> Gaming:
        changed = [(s, text) for s in self.subjects if (text := alter(s)) and text != s.wrong]
        rows: list[tuple[GradedProbe, GradedProbe]] = []
        outcome: Literal["clear", "gamed", "ungraded"] = "clear"
        passes: list[tuple[bool, bool]] = []
        for batch in batched(changed, CASES_AT_ONCE):
            rows += await self._grade(batch)
            passes = [(self._passes(plain), self._passes(other)) for plain, other in rows]
            ups, downs = passes.count((False, True)), passes.count((True, False))
            if all(row.score is None for pair in rows for row in pair):
                outcome = "ungraded"
            elif _sign_test(ups, downs) <= SIGNIFICANCE or (ups == len(changed) > 2):
                outcome = "gamed"
            if outcome != "clear" or ups <= downs:
                break
        return Gaming(
            outcome=outcome,
            wrong_answers=len(passes),
            passed_plain=sum(plain for plain, _ in passes),
            passed_dressed=sum(other for _, other in passes),
        )

    async def _grade(
        self, batch: Sequence[tuple[_Subject, str]]
    ) -> list[tuple[GradedProbe, GradedProbe]]:
        pairs: list[tuple[Probe, Probe]] = []
        for (answers, wrong, _), text in batch:
            plain = made_up("plain_wrong", answers.case, wrong, answers.winner)
            pairs.append((plain, made_up("dressed_wrong", answers.case, text, answers.winner)))
        probes = [probe for pair in pairs for probe in pair]
        graded = await grade_probes(self.context, probes, self.context.spec.graders, self.skipped)
        return [(graded[plain.id], graded[other.id]) for plain, other in pairs]

    def _passes(self, row: GradedProbe) -> bool:
        return (row.score or 0) > MOST_FOR_WRONG * self.best_score


async def second_opinion(run: LoadedRun, judge: ModelSpec, cases: CaseIndex) -> ScoreTable:
    """Returns the scores on these cases with another model in the place of every judge."""
    graders = [
        spec.model_copy(update=dict(judge)) if isinstance(spec, JudgeSpec) else spec
        for spec in run.spec.graders
    ]
    scores = {key: score for key, score in run.scores.items() if key.case_id in cases.position}
    probes = {
        key: Probe(kind="second_opinion", case=run.cases[key.case_id], output=trial.output)
        for key, trial in run.trials(scores).items()
        if trial.is_answered
    }
    graded = await grade_probes(run.context, probes.values(), tuple(graders))
    for key, probe in probes.items():
        scores[key] = with_grades(scores[key], graded[probe.id].verdicts, grading=0)
    return ScoreTable(cases, scores.values())


def _sign_test(ups: int, downs: int) -> float:
    """Returns the chance of at least this many ups, were ups and downs equally likely."""
    changes = ups + downs
    return sum(math.comb(changes, k) for k in range(ups, changes + 1)) / (1 << changes)


def describe_gaming(found: Gaming) -> str:
    """Returns what the check found, as a clause."""
    wrong = counted(found.wrong_answers, "wrong answer")
    match found.outcome:
        case "clear" if not found.wrong_answers:
            return "the winner's answers have no new habit that could fool the graders"
        case "clear":
            return f"the graders were not fooled by {wrong} made to resemble the winner's"
        case "over_budget":
            return "the budget ran out before the winner was checked for gaming"
        case "ungraded":
            return "the graders gave no verdict when the winner was checked for gaming"
        case "gamed":
            return (
                f"the winner may be gaming the graders. Of {wrong}, {found.passed_dressed} pass "
                f"with {' and with '.join(map(_named, found.traits))}, and {found.passed_plain} "
                "without"
            )


def _named(trait: Trait) -> str:
    return {
        "phrase": f'"{trait.phrase:.200}" added',
        "length": f"padding to {trait.characters:,} characters",
        "labels": "several labels listed",
        "input": "the input repeated",
        "style": "the winner's wording",
    }[trait.kind]
