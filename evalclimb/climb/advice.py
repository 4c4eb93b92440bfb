"""The noise verdict in words: can the cases show it, and if not, what would."""

from evalclimb.climb.gate import UNLIKE_SHIFT, NoiseResult
from evalclimb.figures import counted, dollars, percent


def advise(noise: NoiseResult, usd_per_trial: float | None) -> list[str]:
    measured = (
        f"The baseline scores {percent(noise.score)} "
        f"({noise.scored:,} of {noise.attempted:,} trials scored)."
    )
    if noise.objective != "quality":
        return [_margin(noise), measured]
    remedies = [] if noise.ready else _remedies(noise, usd_per_trial)
    caveat = "A gain equal to the floor is confirmed about half the time."
    if noise.floor_if_unlike > noise.floor:
        caveat += (
            f" A patch that also breaks cases raises the floor: to {size(noise.floor_if_unlike)} "
            f"if about {UNLIKE_SHIFT:.0%} of the cases change their outcome."
        )
    return [_verdict(noise), measured, *remedies, caveat]


def size(share: float) -> str:
    return f"{round(share * 100, 1):g} points"


def _verdict(noise: NoiseResult) -> str:
    floor = (
        f"the noise floor is {size(noise.floor)} ({counted(noise.cases, 'case')} in the smaller "
        f"of held-out and sealed, {counted(noise.repeats, 'repeat')})"
    )
    if noise.ready:
        return f"Ready to climb: {floor}, below min_gain ({size(noise.min_gain)})."
    if noise.headroom < noise.min_gain:
        return f"Too little headroom: {floor}, and only {size(noise.headroom)} are left to gain."
    return f"Too noisy to climb: {floor}, and min_gain is {size(noise.min_gain)}."


def _remedies(noise: NoiseResult, usd_per_trial: float | None) -> list[str]:
    def outlay(cases: int, repeats: int) -> str:
        trials = 2 * cases * repeats
        cost = f", about {dollars(trials * usd_per_trial)}" if usd_per_trial else ""
        return f"The sealed result would take {trials:,} trials{cost}."

    lines = []
    if cases := noise.cases_needed:
        lines.append(
            f"{cases:,} held-out and {cases:,} sealed cases would do: about {4 * cases:,} in all "
            f"at the default split. {outlay(cases, noise.repeats)}"
        )
    if repeats := noise.repeats_needed:
        lines.append(f"So would `repeats: {repeats}`. {outlay(noise.cases, repeats)}")
    else:
        lines.append("More repeats alone cannot do it: they do not add cases.")
    if noise.smallest_gain and max(noise.smallest_gain, noise.floor) < noise.headroom:
        lines.append(
            f"The smallest gain that today's cases can show is {size(noise.smallest_gain)} "
            f"(`min_gain: {noise.smallest_gain:g}`)."
        )
    else:
        smallest = size(noise.smallest_gain) if noise.smallest_gain else "over 99 points"
        lines.append(
            f"The smallest gain that today's cases can show is {smallest}, which the headroom "
            "does not allow. Add cases that the app fails, or climb with `objective: cost`."
        )
    return lines


def _margin(noise: NoiseResult) -> str:
    needed = f"about {noise.cases_needed:,}" if noise.cases_needed else "over a million"
    text = (
        f"Showing that quality holds within {size(noise.margin)} takes {needed} sealed cases at "
        f"{counted(noise.repeats, 'repeat')}, and there are {noise.cases:,}."
    )
    if noise.cases_needed and noise.cases_needed <= noise.cases:
        return text
    return f"{text} The climb will report its saving and the loss that it cannot rule out."
