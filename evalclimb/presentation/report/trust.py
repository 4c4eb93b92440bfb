"""Why to believe a result, or not to: one check for each way in which an eval goes wrong."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from evalclimb.engine.dataset.admit import unreviewed
from evalclimb.engine.dataset.human_labels import reviews_by_name
from evalclimb.engine.graders.specs import GRADERS
from evalclimb.engine.trials.score import by_outcome
from evalclimb.ground.base.figures import counted
from evalclimb.ground.store.runs import CLIMBS, FINAL, VALIDATE, load_result
from evalclimb.presentation.climb import headline, wear
from evalclimb.presentation.report.records import Records
from evalclimb.presentation.runs import by_class
from evalclimb.presentation.validation import between_reviewers, findings, show_kappa, show_rate
from evalclimb.presentation.verdicts import Tone, sentence
from evalclimb.stages.cases.review.status import reviewer_agreement
from evalclimb.stages.climb.gaming import describe_gaming
from evalclimb.stages.climb.noise import NoiseResult
from evalclimb.stages.climb.sealed import Sealed, earlier_openings
from evalclimb.stages.validation.findings import Validation


class Assurance(NamedTuple):
    name: str
    tone: Tone
    verdict: str
    lines: Sequence[str] = ()
    listing: str = ""
    """Preformatted detail."""


def latest_validation(records: Records) -> Validation | None:
    """The run's own, or else the latest of the same graders."""
    own, store = records.run, records.run.store
    for run in [own.record, *reversed(own.history.runs())]:
        if run.command != "run" and run.harness[GRADERS] == own.panel:
            step = FINAL if run.command == VALIDATE else VALIDATE
            if found := load_result(store, run.id, Validation, step):
                return found
    return None


def graders(records: Records) -> Assurance:
    found = latest_validation(records)
    if found is None:
        advice = "Nothing shows that they pass right answers and fail wrong ones."
        return Assurance(
            "Graders", "caution", "Not validated", [f"{advice} Run `evalclimb validate`."]
        )
    known = []
    for should_pass, outcome in ((True, "right answers pass"), (False, "wrong answers fail")):
        tallies = [tally for tally in found.known_answers if tally.should_pass is should_pass]
        if graded := sum(tally.graded for tally in tallies):
            missed = sum(len(tally.misgraded) for tally in tallies)
            known.append(f"{graded - missed} of {graded} known-{outcome}.")
    people = [
        f"Agreement on {each.subject}: {show_rate(each.agreement.accuracy)}, "
        f"kappa {show_kappa(each.agreement.kappa)}."
        for each in found.against_people
    ]
    lines = [*found.problems, " ".join(known), *people, *found.notes]
    listing = "\n".join([*findings(found), f"From {found.run}."]).strip("\n")
    if found.trusted and not found.saw_right_answers:
        return Assurance("Graders", "caution", "Partly checked", lines, listing)
    if found.trusted:
        return Assurance("Graders", "good", "Trusted", lines, listing)
    return Assurance("Graders", "bad", "Not trusted", lines, listing)


def reviews(records: Records) -> Assurance:
    """As they stand when the report is written, of the cases that the run used."""
    is_climb = records.run.record.command in CLIMBS
    cases = records.cases.keys() if is_climb else {score.key.case_id for score in records.scores}
    waiting = unreviewed(records.run.history, cases)
    given = reviews_by_name(records.run.history, records.run.spec.graders)
    lines = list(between_reviewers(reviewer_agreement(given)))
    lines = lines or ["No case has two reviews yet. People can check them in `evalclimb review`."]
    verdict = f"{len(cases) - waiting:,} of {counted(len(cases), 'case')} checked by two people"
    return Assurance("Review", "caution" if waiting else "good", verdict, lines)


def unscored(records: Records) -> Assurance:
    lost = by_outcome(records.scores, "infrastructure")
    verdict = f"{sum(map(len, lost.values())):,} of {counted(len(records.scores), 'trial')}"
    if not lost:
        return Assurance("Unscored trials", "good", verdict)
    classes = by_class({name: len(keys) for name, keys in lost.items()})
    rule = "They count as neither a pass nor a failure. The app's own failures score 0."
    return Assurance("Unscored trials", "caution", verdict, [f"By cause: {classes}.", rule])


def noise_floor(noise: NoiseResult) -> Assurance:
    verdict = f"{noise.floor * 100:.1f} points"
    measured = noise.advice[:1]
    too_few = (noise.cases_needed or noise.cases + 1) > noise.cases
    too_few = noise.floor > noise.margin if noise.proof == "confirm" else too_few
    too_few = too_few and noise.objective != "quality"
    return Assurance(
        "Noise floor", "good" if noise.ready and not too_few else "caution", verdict, measured
    )


def gates(forced: Mapping[str, str]) -> Assurance:
    if not forced:
        return Assurance("Gates", "good", "All passed")
    return Assurance("Gates", "caution", f"Forced: {', '.join(forced)}", list(forced.values()))


def gaming(sealed: Sealed) -> Iterator[Assurance]:
    """Yields the checks that the graders were not fooled, as far as the winner was given them."""
    if found := sealed.gaming:
        verdict = {"clear": "None found", "gamed": "Suspected"}.get(found.outcome, "Not checked")
        tone: Tone = "good" if found.outcome == "clear" else "bad"
        yield Assurance("Gaming", tone, verdict, [sentence(describe_gaming(found))])
    if second := sealed.second_judge:
        tone, verdict = ("good", "Agrees") if second.recommend else ("bad", "Does not confirm it")
        yield Assurance("Second judge", tone, verdict, [headline(second)])


def sealed_set(records: Records, sealed: Sealed | None) -> Iterator[Assurance]:
    """Yields how often they have been used up to today, if this is a climb or a run of them."""
    ids = records.real(records.ids("sealed"))
    if sealed and not ids:
        yield Assurance("Sealed cases", "neutral", "None", ["The search used every case."])
    elif sealed or any(score.key.case_id in ids for score in records.scores):
        uses = len(earlier_openings(records.run.store, "", ids))
        lines = ["Climbs and runs both count."] if uses > 1 else []
        if sealed and sealed.opening:
            first = "This climb was the first to use them, and only after it chose its winner."
            lines.append(wear(sealed) or first)
        elif sealed:
            lines.append("This climb kept nothing, so it left them unused.")
        verdict = {0: "Never used", 1: "Used once"}.get(uses, f"Used {uses} times")
        yield Assurance("Sealed cases", "good" if uses <= 1 else "caution", verdict, lines)
