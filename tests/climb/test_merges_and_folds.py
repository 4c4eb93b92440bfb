"""Merged drafts and rotating folds, through the real flows."""

import json

import pytest

from tests.climb.shop import obey, rows

pytestmark = pytest.mark.usefixtures("prefect")
PROPOSER = """
import json
from pathlib import Path
from evalclimb import Edit, Patch

def propose(brief):
    read = sorted(case.input for case in [*brief.failures, *brief.passes])
    Path(__file__).with_name(f"read-{brief.round}.json").write_text(json.dumps(read))
    line = f"mend=all/{2 * (brief.round + brief.number) - 1}"
    return Patch(why=f"{line}.", edits=[Edit(file="prompt.md", old="", new=line)])
"""
OWN = {"proposer": {"python": "proposer.py:propose"}, "min_gain": 0.3}


def test_drafts_that_mend_different_cases_are_kept_as_one_patch(cli, server, write_eval):
    server.script = obey
    climb = OWN | {"drafts": 2, "max_rounds": 1}
    path = write_eval(rows(20, 10, 10), {"proposer.py": PROPOSER}, climb=climb)

    result = cli("climb", path, "--force", "--json").json

    assert "+mend=all/1" in result["diff"] and "+mend=all/3" in result["diff"]
    assert result["sealed"]["gain"] == pytest.approx(0.2)


@pytest.mark.slow
def test_with_no_sealed_cases_each_round_is_judged_on_cases_that_it_did_not_read(
    cli, server, write_eval
):
    server.script = obey
    path = write_eval(
        rows(40, 20, 20),
        {"proposer.py": PROPOSER, "inbox.csv": "text\nfresh 1\n"},
        climb=OWN | {"drafts": 1, "max_rounds": 2, "proof": "confirm"},
        confirm={"traffic": [{"path": "inbox.csv", "input": "text"}]},
    )

    result = cli("climb", path, "--force", "--json").json

    read = [set(json.loads(path.with_name(f"read-{n}.json").read_text())) for n in (1, 2)]
    assert len(read[0]) == len(read[1]) == 40 and read[0] != read[1]
    for played, seen, digit in zip(result["rounds"], read, "13", strict=True):
        mended_and_read = sum(text.endswith(digit) for text in seen)
        assert len(played["train"]["fixed"]) == mended_and_read
        assert len(played["heldout"]["fixed"]) == 8 - mended_and_read
