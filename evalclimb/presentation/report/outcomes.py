"""What one trial did, and what each grader and criterion made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic_core import to_json

from evalclimb.engine.graders.judge import grounds
from evalclimb.engine.graders.specs import case_graders
from evalclimb.engine.trials.score import Score
from evalclimb.engine.trials.trial import Grade
from evalclimb.ground.base.conversation import Message
from evalclimb.presentation.report.records import Records, wordings_of
from evalclimb.presentation.runs import ending

Passage = tuple[str, str]
"""Who or what it is from, and its text."""


@dataclass(frozen=True)
class Check:
    """The result of a criterion, or of a grader that has none."""

    name: str
    wording: str
    is_met: bool
    why: str = field(compare=False)
    """A judge words it anew each time, so it does not tell two repeats apart."""


class Outcome(NamedTuple):
    """Repeats with equal outcomes are shown once."""

    verdict: str
    turns: tuple[Passage, ...]
    notes: tuple[Passage, ...]
    checks: tuple[Check, ...]

    @property
    def answer(self) -> str:
        return next((text for who, text in reversed(self.turns) if who == "assistant"), "")


def outcome(records: Records, score: Score) -> Outcome:
    trial = records.trials[score.key]
    turns = [*(("passage", passage) for passage in trial.context), *passages(trial.transcript)]
    of_the_app = [turn for turn in turns if turn[0] != "user"]  # a user may have the last word
    if trial.is_answered and ("assistant", trial.answer) not in of_the_app[-1:]:
        turns.append(("assistant", trial.answer))
    if trial.diff:
        turns.append(("diff", trial.diff))
    ended = ending(trial)
    notes = [("ended", ended)] if ended else [("error", trial.error)] if trial.error else []

    case, checks = records.cases[trial.case_id], []
    wordings = records.wordings | (wordings_of(case_graders(case)) if case.graders else {})
    for grade in records.grades.get(score.key, ()):
        rest = grade.reason
        for name, is_met in grade.criteria.items():
            reason, quote = _detail(grade, "reasons", name), _detail(grade, "evidence", name)
            rest = rest.replace(f"Not met: {name}{grounds(reason, quote)}", "").strip()
            why = f"{reason} Evidence: “{quote}”".strip() if quote else reason
            checks.append(Check(name, wordings.get((grade.grader, name), ""), is_met, why))
        if grade.passed is False and not grade.criteria:
            checks.append(Check(grade.grader, "", False, rest))
        elif rest:
            notes.append((f"grader: {grade.grader}", rest))

    verdict = score.outcome.replace("_", " ") if score.fault else "pass" if score.passed else "fail"
    if score.value is not None and 0 < score.value < 1:
        verdict, notes = "partial", [("score", f"{score.value:.2f}"), *notes]
    checks.sort(key=lambda check: check.is_met)
    return Outcome(verdict, tuple(turns), tuple(notes), tuple(checks))


def _detail(grade: Grade, key: str, criterion: str) -> str:
    """A rubric explains each criterion. A pairwise judge's reason covers only a loss or a tie."""
    match grade.details.get(key) if isinstance(grade.details, dict) else None:
        case dict() as by_criterion:
            return str(by_criterion.get(criterion) or "")
        case [str() as first, _] if grade.passed:
            return first
    return ""


def passages(messages: Sequence[Message]) -> Iterator[Passage]:
    for message in messages:
        if message.text:
            yield message.role, message.text
        for call in message.tool_calls:
            yield "tool call", f"{call.name} {to_json(call.arguments).decode()}"
            if call.result is not None:
                yield "tool error" if call.is_error else "tool result", call.result
