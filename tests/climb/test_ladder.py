"""Cost and latency climbs."""

import random

import pytest

from tests.climb.dry import Dry
from tests.climb.shop import rows
from tests.scripted import Say

COSTS = {"base": 10, "dear": 20, "mid": 5, "small": 2, "tiny": 1}


def ladder(passing, drafts=lambda *_: [], objective="cost", **settings):
    """`passing` gives each variant's passes in 100 cases; a patched one is named `option+patch`."""

    def app(variant, part, n):
        cost = COSTS[variant.split("+")[0]] - 0.1 * variant.count("+cut")
        return {"passed": n < passing.get(variant, 90), "cost": cost}

    state = {"model_options": ("dear", "mid", "small", "tiny")}
    return Dry(app, drafts, (100, 100), state, objective=objective, **settings)


@pytest.mark.parametrize("objective", ["cost", "latency"])
def test_the_cheapest_option_that_holds_wins_and_dearer_ones_are_pruned(objective):
    dry = ladder({"tiny": 60, "small": 85}, objective=objective, repair_rounds=0)

    assert [(r.variant, r.decision) for r in dry.finish()] == [
        ("tiny", "reverted"),
        ("small", "kept"),
    ]
    assert dry.trials("dear") == dry.trials("mid") == 8
    assert dry.climb.rounds[1].heldout.saving.mean == pytest.approx(0.8)


def test_a_option_is_judged_together_with_its_repairs():
    passing = {"tiny": 20, "tiny+fix": 30, "tiny+fix+fix": 40, "small": 60, "small+fix": 75}
    dry = ladder(passing, lambda _, parent: [f"{parent}+fix"], max_rounds=7, repair_rounds=2)

    assert [(r.move, r.variant, r.decision) for r in dry.finish()][2:] == [
        ("switch", "mid", "kept"),
        ("repair", "small+fix", "reverted"),
        ("repair", "small+fix+fix", "kept"),
        ("repair", "tiny+fix", "reverted"),
        ("repair", "tiny+fix+fix", "reverted"),
    ]


def test_small_losses_cannot_add_up():
    passing = {"tiny+cut": 87, "tiny+cut+cut": 84}
    dry = ladder(passing, lambda _, parent: [f"{parent}+cut"], max_rounds=3)

    assert [r.decision for r in dry.finish()] == ["kept", "kept", "reverted"]


def test_of_shorter_prompts_the_cheapest_that_holds_is_tried():
    drafts = ["tiny+cut", "tiny+cut+cut", "tiny+cut+cut+cut"]
    dry = ladder({drafts[2]: 10}, lambda *_: drafts, max_rounds=2)

    assert (dry.finish()[1].variant, dry.climb.incumbent) == (drafts[1], drafts[1])


REPAIRER = """
from evalclimb import Edit, Patch

def propose(brief):
    if brief.goal == "quality" and "Check" not in brief.files["prompt.md"]:
        return Patch(why="It is hasty.", edits=[Edit(file="prompt.md", old="", new="Check it.")])
"""


def write_ladder(write_eval, server, sizes, flakiness):
    """`mid` is as good as `big`, `small` is so after a patch, and `tiny` never is."""
    luck = random.Random(0)

    def app(request):
        skill = {"big": 9, "mid": 9, "small": 9 if "Check" in request.system else 6, "tiny": 4}
        passed = int(request.user.split()[1]) % 10 < skill[request.model]
        answer = "right" if passed and luck.random() >= flakiness else "wrong"
        return Say(answer, usage={"input_tokens": 100, "output_tokens": 0})

    server.script = app
    dollars = {"big": 20, "mid": 10, "small": 2, "tiny": 1}
    return write_eval(
        rows(*sizes),
        {"proposer.py": REPAIRER},
        app={"model": "big", "system": "prompt.md"},
        prices={model: {"input": price, "output": 0} for model, price in dollars.items()},
        repeats=3,
        climb={
            "objective": "cost",
            "ladder": ["big", "mid", {"model": "small", "effort": "low"}, "tiny"],
            "proposer": {"python": "proposer.py:propose"},
        },
    )


@pytest.mark.slow
def test_300_sealed_cases_confirm_the_cheapest_model_that_holds(prefect, cli, server, write_eval):
    result = cli("climb", write_ladder(write_eval, server, (100, 100, 300), 0.02), "--json").json

    assert (result["model"], result["effort"]) == ("small", "low")
    assert "+Check it." in result["diff"]
    assert result["recommend"] and result["sealed"]["saving"]["mean"] == pytest.approx(0.9)
    assert {r["decision"] for r in result["rounds"] if r["model"] == "tiny"} <= {
        "reverted",
        "refused",
    }


@pytest.mark.slow
def test_44_cases_give_the_saving_and_the_loss_not_ruled_out(prefect, cli, server, write_eval):
    done = cli("climb", write_ladder(write_eval, server, (22, 11, 11), 0))

    assert done.code == 0 and "forced" not in done.out
    assert "takes about 56 sealed cases" in done.err
    assert "saves 90.0%, but a loss of up to 24.7 points is not ruled out" in done.out
    assert "about 56 sealed cases would settle it" in done.out
