"""The one presenter: a result as the terminal, Prefect, a notification and the report show it."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

from evalclimb.engine.verdicts.verdict import Verdict
from evalclimb.ground.base.figures import counted, percent, percent_range
from evalclimb.ground.base.frozen import Result
from evalclimb.presentation import climb, runs, validation
from evalclimb.presentation.advice import Reader, advice
from evalclimb.presentation.verdicts import Tone, reason, sentence, tone
from evalclimb.stages.cases.audit import BuildResult
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.gaming import describe_gaming
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.result import ClimbResult
from evalclimb.stages.monitor.compare import RunComparison
from evalclimb.stages.monitor.night import REFERENCES, NightResult
from evalclimb.stages.monitor.side_by_side import SideBySide
from evalclimb.stages.monitor.summary import GatedRun, RunResult
from evalclimb.stages.validation.findings import Validation

Worded = TypeVar("Worded", bound=Result)


class Headline(NamedTuple):
    """It holds ids and figures, and never the text of a case."""

    tone: Tone
    title: str
    reason: str = ""
    next_step: str = ""

    def __str__(self) -> str:
        return f"{self.finding} {self.next_step}".strip()

    @property
    def finding(self) -> str:
        return f"{self.title}. {self.reason}".strip()


def present(result: Result, reader: Reader) -> Headline:
    match result:
        case ClimbResult():
            return _of_climb(result, reader)
        case ConfirmResult():
            return _of_change(result, result.decided_by, climb.confirmed_grounds(result), reader)
        case GatedRun():
            return present(result.comparison, reader)
        case RunComparison():
            title = runs.title(result.verdict)
            return _headline(result.decided_by, title, result.reason, reader, result.after)
        case RunResult():
            return _of_run(result, reader)
        case NightResult():
            title, why = runs.title(result.verdict), result.findings[result.verdict]
            found = _headline(result.decided_by, title, why, reader, result.run)
            return found._replace(tone=runs.NIGHT_TONES[result.verdict])
        case SideBySide():
            return _of_sides(result)
        case NoiseResult():
            title = "Ready to climb" if result.ready else "Not ready to climb"
            return Headline("good" if result.ready else "bad", title, " ".join(result.advice))
        case Validation():
            return _of_validation(result, reader)
        case BuildResult():
            return Headline("neutral", "The cases are built")
    return Headline("neutral", "Done")


def worded(result: Worded) -> Worded:
    """Returns the result with its verdict also in words, for the fields that hold sentences."""
    texts: dict[str, object] = {}
    match result:
        case ClimbResult():
            texts["recommendation"] = in_full(result, Reader("page", "climb")).finding
            texts["warnings"] = [*dict.fromkeys([*result.warnings, *climb.cautions(result)])]
            if result.winner == result.baseline:
                next_step = climb.why_nothing_was_kept(result)[1]
                verdict = Verdict(finding="nothing_kept", next_step=next_step)
                texts["sealed"] = result.sealed.model_copy(update={"decided_by": verdict})
        case ConfirmResult():
            texts["recommendation"] = in_full(result, Reader("page", "climb")).finding
        case GatedRun():
            texts["comparison"] = worded(result.comparison)
        case RunComparison(decided_by=verdict):
            texts["reason"] = " ".join(
                sentence(reason(it)) for it in [verdict, *result.also_failed]
            )
        case NightResult():
            texts["findings"] = {
                name: text or _of_night(result) for name, text in result.findings.items()
            }
        case SideBySide():
            texts["variants"] = [
                row.model_copy(update={"objections": [sentence(reason(it)) for it in row.vetoes]})
                for row in result.variants
            ]
            texts["recommendation"] = _of_sides(result).finding
    return result.model_copy(update=texts)


def _headline(verdict: Verdict, title: str, why: str, reader: Reader, run: str | None) -> Headline:
    return Headline(tone(verdict), title, why, advice(verdict.next_step, reader, run))


def in_full(result: Result, reader: Reader) -> Headline:
    """Returns the headline with any account of gaming. It quotes answers: keep it from Prefect."""
    found = present(result, reader)
    if not (isinstance(result, ClimbResult) and (gaming := result.sealed.gaming)):
        return found
    why = f"{sentence(describe_gaming(gaming))} {climb.code_note(result)}".strip()
    return found._replace(reason=why) if gaming.outcome == "gamed" else found


def unfinished(reader: Reader) -> Headline:
    """Returns the headline of a run that has no result."""
    titles = {"climb": "Don't ship yet: the climb is unfinished", "nightly": "Unfinished night"}
    title = titles.get(reader.command, "Unfinished run")
    why = "It was stopped, or it is still running. The trials so far may not be a fair sample."
    return Headline("caution", title, why, advice("resume", reader))


def stopped_at_gate(problem: str, reader: Reader) -> Headline:
    title = "Nothing to ship: a gate stopped the climb"
    return Headline("caution", title, problem, advice("force_gate", reader))


def _of_change(
    result: ClimbResult | ConfirmResult, verdict: Verdict, grounds: str, reader: Reader
) -> Headline:
    titles = {"pass": "Ship this change", "fail": "Don't ship", "inconclusive": "Don't ship yet"}
    why = f"{sentence(grounds)} {climb.code_note(result)}".strip()
    climb_id = result.run if isinstance(result, ClimbResult) else result.climb
    found = _headline(verdict, titles[verdict.outcome], why, reader, climb_id)
    if verdict.passed and result.forced:
        return found._replace(tone="caution", title="Ship only if you accept the forced gates")
    return found


def _of_climb(result: ClimbResult, reader: Reader) -> Headline:
    reader = replace(reader, judge=result.judge.criterion) if result.judge else reader
    if result.winner == result.baseline:
        why, next_step = climb.why_nothing_was_kept(result)
        return Headline("neutral", "Nothing to ship", why, advice(next_step, reader))
    return _of_change(result, result.sealed.decided_by, climb.sealed_grounds(result.sealed), reader)


def _of_run(result: RunResult, reader: Reader) -> Headline:
    if result.inconclusive:
        why = sentence(reason(result.decided_by))
        return _headline(result.decided_by, "Inconclusive", why, reader, result.run)
    expect = f"On more cases like these, expect {percent_range(result.interval)}."
    title = f"The app scores {percent(result.score)}"
    if misleading := [rate for rate in result.criteria if rate.misleads]:
        title += " by the judge, but people's labels disagree"
        expect = " ".join(map(runs.corrected, misleading))
    why = " ".join(filter(None, [expect, runs.app_failure_note(result)]))
    return Headline("caution" if result.app_failures or misleading else "neutral", title, why)


def _of_validation(result: Validation, reader: Reader) -> Headline:
    if result.trusted:
        return Headline("good", validation.verdict(result)[0].removesuffix("."))
    why = f"Validation found {counted(len(result.problems), 'problem')}."
    next_step = advice("accept_drift" if result.drift and result.drift.drifted else None, reader)
    return Headline("bad", "The graders are not trusted", why, next_step)


def _of_night(night: NightResult) -> str:
    if night.decided_by.passed and not night.differences:
        return "There is no earlier night to compare with."
    if night.decided_by.passed:
        return "No statistically significant drop was confirmed."
    clause = reason(night.decided_by)
    if night.fell_from:
        return f"Since {REFERENCES[night.fell_from]}, {clause}. A rerun showed it too."
    return sentence(clause)


def _of_sides(result: SideBySide) -> Headline:
    if result.best is None:
        why = "Each lacks too many scores, fails a case that must pass, or breaks a guardrail."
        return Headline("caution", "No variant can be called the best", why)
    name, ruled_out = runs.numbered(result, result.best), runs.higher_scorers(result)
    among = " of those that qualify" if ruled_out else ""
    scores = {row.name: row.score for row in result.variants}
    is_tie = scores[result.best] == scores.get(result.runner_up or "")
    rank = "ties for the highest score" if is_tie else "scores highest"
    sentences = [f"{name} (`{result.best}`) {rank}{among}.", runs.lead_over_rest(result)]
    if result.lead and not result.lead.passed:
        next_step = "Choose by cost or latency. Or, to tell them apart, add cases."
        return Headline("neutral", "No clear winner", " ".join([*sentences, *ruled_out]), next_step)
    why = " ".join(filter(None, [*sentences, *ruled_out, result.caution]))
    return Headline("good" if result.lead else "neutral", f"{name} is the best{among}", why)
