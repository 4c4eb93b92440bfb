"""Why to believe a result, or not to: one check for each way in which an eval goes wrong."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from evalclimb.climb.gate import NoiseResult
from evalclimb.climb.opening import earlier_openings
from evalclimb.climb.sealed import Sealed
from evalclimb.climb.wording import wear
from evalclimb.figures import counted
from evalclimb.graders.validation import Validation
from evalclimb.graders.validation_text import findings, show_kappa, show_rate
from evalclimb.report.headline import Tone
from evalclimb.report.records import Records
from evalclimb.review.admit import unreviewed
from evalclimb.review.answers import REVIEWS
from evalclimb.review.status import reviewer_agreement
from evalclimb.store.runs import FINAL, RUNS, load_result
from evalclimb.trials.harness import GRADERS

VALIDATE = "validate"


class Assurance(NamedTuple):
    name: str
    tone: Tone
    verdict: str
    lines: Sequence[str] = ()
    listing: str = ""
    """Preformatted detail."""


def latest_validation(records: Records) -> Validation | None:
    """The run's own, or else the latest of the same graders."""
    own, store = records.run, records.store
    for run in [own, *reversed(store.read(RUNS))]:
        if run.harness[GRADERS] == own.harness[GRADERS] and run.command != "run":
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
    """As they stand when the report is written."""
    cases = records.cases
    waiting = unreviewed(records.ref.project, cases)
    lines = []
    for pair in reviewer_agreement(records.store.read(REVIEWS)):
        names = " and ".join(pair.reviewers)
        if pair.cases:
            lines.append(f"{names} agree on {show_rate(pair.cases)} of {pair.cases.n:,} cases.")
        if pair.outputs:
            lines.append(
                f"{names} agree on {show_rate(pair.outputs)} of {pair.outputs.n:,} outputs, "
                f"kappa {show_kappa(pair.outputs_kappa)}."
            )
    lines = lines or ["No two reviewers have answered one question, so agreement is unknown."]
    verdict = f"{len(cases) - waiting:,} of {counted(len(cases), 'case')} trusted by two reviewers"
    return Assurance("Review", "caution" if waiting else "good", verdict, lines)


def unscored(records: Records) -> Assurance:
    total = len(records.scores)
    classes = Counter(score.outcome for score in records.scores if score.passed is None)
    verdict = f"{classes.total():,} of {counted(total, 'trial')}"
    if not classes:
        return Assurance("Unscored trials", "good", verdict)
    listed = ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in classes.most_common())
    lines = [f"By class: {listed}. They count as neither pass nor fail."]
    return Assurance("Unscored trials", "caution", verdict, lines)


def noise_floor(noise: NoiseResult) -> Assurance:
    verdict = f"{noise.floor * 100:.1f} points"
    measured = noise.advice[:1] if noise.ready else noise.advice
    too_few = noise.objective != "quality" and (noise.cases_needed or noise.cases + 1) > noise.cases
    return Assurance(
        "Noise floor", "good" if noise.ready and not too_few else "caution", verdict, measured
    )


def gates(forced: Mapping[str, str]) -> Assurance:
    if not forced:
        return Assurance("Gates", "good", "None forced", ["Grader, canary and noise gates passed."])
    return Assurance("Gates", "caution", f"Forced: {', '.join(forced)}", list(forced.values()))


def sealed_set(records: Records, sealed: Sealed | None) -> Assurance:
    """Counts every use up to today, also those after this run."""
    ids = records.real(records.ids("sealed"))
    climbs = len(earlier_openings(records.store, "", ids))
    runs = sum(bool(run.options.get("sealed")) for run in records.store.read(RUNS))
    lines = [f"By {counted(climbs, 'climb')} and {counted(runs, 'run')}."] if runs else []
    if sealed and sealed.opening:
        first = "This climb was the first to open it, after the winner was named."
        lines.append(wear(sealed) or first)
    elif sealed:
        lines.append("This climb kept nothing, so it left the sealed cases unused.")
    uses = climbs + runs
    verdict = {0: "Never opened", 1: "Opened once"}.get(uses, f"Opened {uses} times")
    return Assurance("Sealed set", "good" if uses <= 1 else "caution", verdict, lines)
