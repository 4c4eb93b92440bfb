"""The noise floor in words: whether the cases can show a gain, and if not, what would."""

from evalclimb.ground.base.figures import counted, dollars, percent, size
from evalclimb.stages.climb.noise import UNLIKE_SHIFT, ConfirmFloor, NoiseResult, Traffic

_MORE_HEADROOM = " Add cases that the app fails, or climb with `climb.objective: cost`."
_LABELS_AS_CASES = (
    "Here each case is a labelled output, and passes and failures are used in equal numbers. "
    "So label more of the rarer kind, in `evalclimb review`."
)


def advise(noise: NoiseResult, usd_per_trial: float | None, of_judge: bool = False) -> list[str]:
    """Returns the verdict in words: can the cases show the gain, and if not, what would."""
    measured = (
        f"The baseline scores {percent(noise.score)} "
        f"({noise.scored:,} of {noise.attempted:,} trials scored)."
    )
    if noise.objective != "quality":
        return [_margin(noise), measured]
    if noise.proof == "confirm":
        return [_verdict(noise), measured, *([] if noise.ready else _confirm_remedies(noise))]
    more_room = "" if of_judge else _MORE_HEADROOM
    offer = _LABELS_AS_CASES if of_judge else _offer(noise)
    remedies = [] if noise.ready else [*_remedies(noise, usd_per_trial, more_room), offer]
    caveat = (
        "The noise floor is the smallest gain that these cases can tell from chance. "
        "A true gain of just that size is detected about half the time."
    )
    if noise.floor_if_unlike > noise.floor:
        caveat += (
            f" It rises to {size(noise.floor_if_unlike)} if a patch both fixes and breaks cases, "
            f"about {UNLIKE_SHIFT:.0%} of them in all."
        )
    return [_verdict(noise), measured, *remedies, caveat]


def _verdict(noise: NoiseResult) -> str:
    floor = (
        f"with {counted(noise.cases, 'test case')} and {counted(noise.repeats, 'repeat')}, "
        f"the noise floor is {size(noise.floor)}"
    )
    if noise.proof == "confirm" and noise.confirm:
        floor = f"with {_basis(noise.confirm)}, the noise floor is {_range(noise.confirm)}"
    if noise.ready and noise.floor >= noise.min_gain:
        return (
            f"Ready to climb, though min_gain ({size(noise.min_gain)}) may need more labels: "
            f"{floor}. `confirm` gives a closer estimate before you label."
        )
    if noise.ready:
        return f"Ready to climb: {floor}, below min_gain ({size(noise.min_gain)})."
    if noise.headroom < noise.min_gain:
        return f"Too little room to improve: only {size(noise.headroom)} are left, and {floor}."
    return f"Too noisy to climb: {floor}. It must be below min_gain ({size(noise.min_gain)})."


def _remedies(noise: NoiseResult, usd_per_trial: float | None, more_room: str) -> list[str]:
    def outlay(cases: int, repeats: int) -> str:
        trials = 2 * cases * repeats
        cost = f", about {dollars(trials * usd_per_trial)}" if usd_per_trial else ""
        return f"The final test would take {trials:,} trials{cost}."

    lines = []
    if cases := noise.cases_needed:
        lines.append(
            f"You need about {4 * cases:,} cases in all, of which {cases:,} are held-out and "
            f"{cases:,} sealed. A group counts as one. {outlay(cases, noise.repeats)}"
        )
    if repeats := noise.repeats_needed:
        lines.append(f"Or set `repeats: {repeats}`. {outlay(noise.cases, repeats)}")
    else:
        lines.append("More repeats alone cannot lower the floor enough.")
    if noise.smallest_gain and max(noise.smallest_gain, noise.floor) < noise.headroom:
        lines.append(
            f"To climb with the cases that you have, look for a gain of at least "
            f"{size(noise.smallest_gain)}: set `climb.min_gain: {noise.smallest_gain:g}`."
        )
    else:
        smallest = size(noise.smallest_gain) if noise.smallest_gain else "over 99 points"
        lines.append(
            f"These cases could prove only a gain of {smallest}, and the app has less than that "
            f"left to gain.{more_room}"
        )
    return lines


def _basis(traffic: Traffic) -> str:
    labels = counted(traffic.labels, "label") if traffic.labels else "no labels"
    return f"{counted(traffic.inputs, 'new input')} and {labels}"


def _range(found: ConfirmFloor) -> str:
    if found.floor <= found.best_floor:
        return size(found.floor)
    return (
        f"{size(found.best_floor)} if the winner changes few answers, and "
        f"{size(found.floor)} if it changes them all"
    )


def _offer(noise: NoiseResult) -> str:
    offer = (
        "If you have unlabelled inputs, measure the gain on those instead: list them under "
        "`confirm.traffic`, and set `climb.proof: confirm`."
    )
    if not (found := noise.confirm):
        return offer
    offer += f" With {_basis(found)}, the floor would be {_range(found)}."
    if found.labels_needed and found.labels_needed > found.labels:
        offer += f" `confirm.labels: {found.labels_needed}` could be enough for min_gain."
    return offer


def _confirm_remedies(noise: NoiseResult) -> list[str]:
    if noise.confirm and noise.confirm.labels_needed:
        return [f"You need at least `confirm.labels: {noise.confirm.labels_needed}`."]
    if noise.headroom < noise.min_gain:
        return [_MORE_HEADROOM.strip()]
    return ["Add inputs and raise `confirm.inputs`, or raise `climb.min_gain`."]


def _margin(noise: NoiseResult) -> str:
    if noise.proof == "confirm" and noise.confirm:
        return (
            f"Quality must hold within {size(noise.margin)}. With {_basis(noise.confirm)}, its "
            f"change will be known within {_range(noise.confirm)}."
        )
    needed = f"about {noise.cases_needed:,}" if noise.cases_needed else "over a million"
    text = (
        f"Showing that quality holds within {size(noise.margin)} takes {needed} sealed cases at "
        f"{counted(noise.repeats, 'repeat')}, and there are {noise.cases:,}."
    )
    if noise.cases_needed and noise.cases_needed <= noise.cases:
        return text
    return f"{text} The climb will report its saving and the loss that it cannot rule out."
