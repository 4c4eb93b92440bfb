"""Patch checks and the brief, as a user's own proposer meets them in a whole climb."""

import json

from tests.evals import number_in, odd_rows, parity

PROPOSER = """
from pathlib import Path
from evalclimb import Edit, Patch

def propose(brief):
    Path(__file__).with_name("brief.json").write_text(brief.model_dump_json())
    line = ["Say no.", "Write dates in ISO 8601, as form 4417 asks."][brief.round - 1]
    return Patch(why="", edits=[Edit(file="prompt.md", old="", new=line)])
"""


def test_a_term_of_a_sealed_case_is_no_copy_and_the_brief_tells_what_a_patch_moved(
    prefect, server, cli, write_eval
):
    def app(request):
        if "ISO 8601" in request.system:
            return parity(number_in(request.user))
        return "no" if "Say no." in request.system else "yes"

    server.script = app
    parts = ("train", "heldout", "sealed")
    rows = [row | {"part": parts[n % 3]} for n, row in enumerate(odd_rows(18))]
    rows[2]["text"] += " Dates are in ISO 8601 on form 4417."
    climb = {"proposer": {"python": "p.py:propose"}, "drafts": 1, "max_rounds": 2}
    eval_file = write_eval(rows, climb=climb, files={"p.py": PROPOSER})
    result = cli("climb", eval_file, "--force", "--json").json
    assert [played["decision"] for played in result["rounds"]] == ["reverted", "kept"]

    [tried] = json.loads(eval_file.with_name("brief.json").read_text())["tried"]
    assert {number_in(case["input"]) for case in tried["fixed"]} == {0, 6, 12}
    assert {number_in(case["input"]) for case in tried["broken"]} == {3, 9, 15}
