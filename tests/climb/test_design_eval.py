"""The eval file that every release promises to run as written."""

import csv

import pytest

from tests.scripted import appending

EVAL_FILE = """\
name: support-routing
store: .evalclimb
app:
  model: claude-haiku-5-5
  system: prompt.md
  labels: [billing, delivery]
cases:
  - path: tickets.csv
    kind: ticket
    input: text
    expected: queue
    split: part
graders:
  - type: exact
  - type: rubric
    model: claude-sonnet-5-6
    criteria: ["The reply names exactly one queue."]
repeats: 3
concurrency: 16
climb:
  objective: quality
  min_gain: 0.1
  max_rounds: 10
  drafts: 4
  proposer: {model: claude-opus-5-6}
"""
RULE = "Parcels belong to delivery."


def script(request):
    """The app sends everything to billing until its prompt has the rule."""
    if request.model == "claude-haiku-5-5":
        return "delivery" if RULE in request.system and "parcel" in request.user else "billing"
    if request.model == "claude-sonnet-5-6":
        named = any(queue in request.user for queue in ("billing", "delivery"))
        return {"c1": {"evidence": "", "verdict": "yes" if named else "no"}}
    return appending(RULE)


@pytest.mark.slow
def test_it_climbs_unforced_with_its_judge_and_its_model_proposer(prefect, cli, server, tmp_path):
    server.script = script
    (tmp_path / "eval.yaml").write_text(EVAL_FILE)
    (tmp_path / "prompt.md").write_text("Route the ticket.\n")
    with (tmp_path / "tickets.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["text", "queue", "part"])
        for n, part in enumerate(["train"] * 12 + ["heldout"] * 64 + ["sealed"] * 64):
            thing, queue = ("parcel", "delivery") if n % 2 else ("invoice", "billing")
            table.writerow([f"{thing} {n}", queue, part])

    done = cli("climb", tmp_path / "eval.yaml", "--json")

    assert done.code == 0, done.err
    result = done.json
    assert [played["decision"] for played in result["rounds"]] == ["kept"]
    assert (result["sealed"]["gain"], result["sealed"]["attempted"]) == (0.5, 2 * 64 * 3)
    assert result["recommend"] and not result["forced"] and result["stop"] == "nothing_to_try"
