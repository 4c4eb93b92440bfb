"""A climb's winner as the description of a pull request. It holds no text of a case."""

import re

from evalclimb.ground.base.figures import counted, dollars, printable
from evalclimb.presentation import climb as wording
from evalclimb.presentation.advice import Reader
from evalclimb.presentation.presenter import present
from evalclimb.stages.climb.confirm.result import ConfirmResult
from evalclimb.stages.climb.result import ClimbResult


def description(name: str, climb: ClimbResult, confirmed: ConfirmResult | None) -> str:
    """`name` is the eval's."""
    verdict = present(confirmed or climb, Reader("page", "apply"))
    measured = (
        wording.confirmed_headline(confirmed) if confirmed else wording.headline(climb.sealed)
    )
    kept = [played for played in climb.rounds if played.number in climb.earned_by]
    warnings = [*climb.warnings, *(confirmed.warnings if confirmed else ())]
    lists = {
        "The judge's errors": list(map(_escaped, wording.judge_rates(climb))),
        "Changes": [f"Round {it.number}: {_as_code(wording.subject(it))}" for it in kept],
        "What weakens the result": list(map(_escaped, warnings)),
    }
    blocks = [
        f"## Improve the {climb.objective} of {_as_code(name)}",
        f"**{_escaped(measured)}**",
        _escaped(f"{verdict.title}. {verdict.reason}"),
        *(
            f"### {title}\n\n" + "\n".join(f"- {item}" for item in items)
            for title, items in lists.items()
            if items
        ),
        f"Measured by evalclimb in {_as_code(climb.run)}: {counted(len(climb.rounds), 'round')}, "
        f"{counted(climb.calls, 'call')}; cost: {_escaped(dollars(climb.cost_usd))}.",
    ]
    return "\n\n".join(blocks) + "\n"


def _as_code(text: str) -> str:
    """Only in a code span does a code host leave `@name`, `fixes #1` and addresses as text."""
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}"


def _escaped(text: str) -> str:
    """For our own sentences, which may hold the name of a grader or a file."""
    return re.sub(r"[\\`*_\[\]<&|~#@$]", r"\\\g<0>", printable(text))
