import pytest

from evalclimb.ground.base.variant import Edit, Patch, Variant
from evalclimb.stages.climb.proposers.patches import merge, patched

TEXT = "Route the ticket.\ncards: lost or stolen cards\nfees: charges of any kind\nBe brief."
PARENT = Variant(files={"prompt.md": TEXT})


def edit(old, new):
    return Patch(why=new, edits=[Edit(file="prompt.md", old=old, new=new)], fixes=[new])


@pytest.mark.parametrize(
    ("patches", "wanted"),
    [
        ([edit("", "One."), edit("", "Two.")], f"{TEXT}\nOne.\nTwo.\n"),
        (
            [edit("Route", "Sort"), edit(TEXT, TEXT.replace("charges", "costs"))],
            TEXT.replace("Route", "Sort").replace("charges", "costs") + "\n",
        ),
        (
            [
                edit("stolen cards", "stolen cards, PINs"),
                edit("stolen cards", "stolen cards, chips"),
            ],
            TEXT.replace("stolen cards", "stolen cards, PINs, chips") + "\n",
        ),
        (
            [edit("Route", "Sort"), edit("Route", "File"), edit("", "Two.")],
            TEXT.replace("Route", "Sort") + "\nTwo.\n",
        ),
    ],
    ids=["appended", "other lines", "one line", "a clash is left out"],
)
def test_drafts_merge_into_one_patch(patches, wanted):
    merged = merge(PARENT, patches)
    assert patched(PARENT, merged).files["prompt.md"] == wanted
    assert merged.fixes == [*patches[0].fixes, *patches[-1].fixes]


@pytest.mark.parametrize(
    "patches",
    [
        [edit("Route", "Sort"), edit("Route", "File")],
        [edit("", "One."), edit("", "One.")],
        [edit(TEXT, "Pick a queue.\nName it.\n"), edit(TEXT, "You sort mail.\n")],
    ],
    ids=["a clash", "the same", "two rewrites"],
)
def test_drafts_that_do_not_go_together_give_no_patch(patches):
    assert merge(PARENT, patches) is None
