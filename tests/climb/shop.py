"""A scripted app and proposer for whole climbs. A prompt's lines say which cases pass."""

import re

PROPOSER = """
from evalclimb import Edit, Patch

LINES = {lines!r}

def propose(brief):
    if brief.round > len(LINES):
        return None
    line = LINES[brief.round - 1]
    return Patch(why=f"Add {{line}}", edits=[Edit(file="prompt.md", old="", new=line)])
"""


def rows(train, heldout, sealed):
    sizes = {"train": train, "heldout": heldout, "sealed": sealed}
    return [
        {"text": f"{part} {n}", "answer": "right", "part": part}
        for part, size in sizes.items()
        for n in range(size)
    ]


def obey(request):
    """Even cases pass. `mend=train,heldout/3` adds those splits' cases that end in 3."""
    part, number = request.user.split()
    passed = int(number) % 2 == 0
    for verb, parts, digit in re.findall(r"(mend|harm)=([a-z,]+)/(\d)", request.system):
        if (parts == "all" or part in parts) and number.endswith(digit):
            passed = verb == "mend"
    return "right" if passed else "wrong"


def write_climb(write_eval, lines, sizes=(20, 20, 20), climb=None, **sections):
    """The proposer offers one line a round."""
    settings = {"min_gain": 0.3, "proposer": {"python": "proposer.py:propose"}} | (climb or {})
    files = {"proposer.py": PROPOSER.format(lines=lines)}
    return write_eval(rows(*sizes), files, climb=settings, **sections)
