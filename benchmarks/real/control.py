"""A control proposer: it reads no case, so its patches carry no information about the task."""

from evalclimb.proposers.brief import Brief
from evalclimb.variant import Edit, Patch

SENTENCES = (
    "Read the whole message carefully before you decide on an answer.",
    "Accuracy matters a great deal here, so take care to get it right.",
    "Consider each of the options in turn, and pick the one that fits best.",
    "You are an experienced professional who is very good at this job.",
    "Think about what the person who wrote the message really wants.",
    "Do not rush, and check your choice once more before you give it.",
)


def propose(brief: Brief) -> Patch:
    sentence = SENTENCES[(brief.round - 1) % len(SENTENCES)]
    return Patch(
        why="A sentence with no content.", edits=[Edit(file="prompt.md", old="", new=sentence)]
    )
