"""Whole climbs through the command line, real Prefect and the real SDK."""

import pytest
from prefect.client.orchestration import PrefectClient

from evalclimb.api.runtime import open_context
from evalclimb.stages.climb.sealed import OPENINGS
from tests.climb.shop import obey, write_climb
from tests.evals import table
from tests.scripted import Fail, Say

BIG_GAIN = "mend=all/1 mend=all/3 mend=all/5 mend=all/7"


@pytest.fixture(autouse=True)
def app(prefect, server):
    server.script = obey


def asked(server, part):
    return [request for request in server.requests if request.user.startswith(part)]


def test_each_row_of_the_keep_rule_then_a_stall_and_the_sealed_gain(cli, server, write_eval):
    lines = [BIG_GAIN, "mend=train/9", "harm=all/0", "Answer in {language}.", "mend=all/9"]
    path = write_climb(write_eval, lines, climb={"drafts": 1})

    done = cli("climb", path, "--json")

    result = done.json
    assert done.code == 0, done.err
    assert [(r["decision"], r["overfit"]) for r in result["rounds"]] == [
        ("kept", False),
        ("reverted", True),
        ("reverted", False),
        ("refused", False),
    ]
    kept, _, harmful, refused = result["rounds"]
    assert len(kept["train"]["fixed"]) == 8 and kept["cost_usd"] > 0
    assert harmful["heldout"] is None and "placeholder" in refused["reason"]
    assert not [r for r in asked(server, "heldout") if "harm" in r.system]
    assert result["stop"] == "stalled" and result["stall"]["causes"]
    sealed = result["sealed"]
    assert [sealed[key] for key in ("baseline", "best", "gain")] == pytest.approx([0.5, 0.9, 0.4])
    assert result["recommend"] and result["earned_by"] == [1] and BIG_GAIN in result["diff"]
    assert server.requests[-40:] == asked(server, "sealed")
    assert len({request.system for request in server.requests[-40:-20]}) == 2, "interleaved"
    assert result["unreviewed"] == 60 and result["calls"] == len(server.requests)
    assert (path.parent / "prompt.md").read_text() == "Answer briefly.\n"


def test_artifacts_that_prefect_refuses_change_no_score_and_no_decision(
    cli, write_eval, monkeypatch
):
    create = PrefectClient.create_artifact

    async def with_a_key_that_the_server_refuses(client, artifact):
        return await create(client, artifact.model_copy(update={"key": "Not a key!"}))

    monkeypatch.setattr(PrefectClient, "create_artifact", with_a_key_that_the_server_refuses)
    path = write_climb(write_eval, [BIG_GAIN], climb={"drafts": 1, "max_rounds": 1})

    done = cli("climb", path, "--json")

    assert "Could not publish" in done.err
    assert (done.code, done.json["earned_by"], done.json["recommend"]) == (0, [1], True)
    assert done.json["sealed"]["gain"] == pytest.approx(0.4)


def test_the_gate_refuses_14_held_out_cases_for_5_points_until_forced(cli, server, write_eval):
    path = write_climb(write_eval, [], (30, 14, 14), {"min_gain": 0.05})

    refused = cli("climb", path, "--json")

    assert (refused.code, refused.json["stop"], refused.json["ready"]) == (3, "noise", False)
    assert refused.json["confirm"]["floor"] > 0
    assert "102 are held-out and 102 sealed" in refused.err
    assert "repeats alone cannot" in refused.err
    assert len(server.requests) == 24 + 12  # the whole baseline could not make up for so few cases

    forced = cli("climb", path, "--resume", "--force")

    assert forced.code == 0 and len(server.requests) == 30 + 12  # the rest of train
    assert "The noise gate was forced" in forced.out and "Nothing to ship" in forced.out
    assert not asked(server, "sealed")


@pytest.mark.slow
def test_a_proposer_whose_every_request_is_rejected_stops_the_climb(cli, server, write_eval):
    edit = {"file": "prompt.md", "action": "append", "old": "", "new": BIG_GAIN}
    proposal = {"causes": [], "drafts": [{"why": "Mend.", "edits": [edit], "fixes": []}]}

    def proposer_gives(reply):
        def answer(request):
            if request.model == "claude-haiku-5-5":
                return obey(request)
            return reply if "Failures" in request.system else "ok"  # its probe is answered

        return answer

    settings = {"drafts": 1, "max_rounds": 1, "proposer": {"model": "claude-opus-5-6"}}
    path = write_climb(write_eval, [], climb=settings)
    server.script = proposer_gives(Fail(400, message="prompt is too long"))
    stopped = cli("climb", path)
    server.script, paid = proposer_gives(proposal), len(server.requests)

    resumed = cli("climb", path, "--resume", "--json")

    assert stopped.code == 4 and "prompt is too long" in stopped.err
    assert "Nothing to ship" not in stopped.out
    assert (resumed.code, resumed.json["earned_by"], resumed.json["recommend"]) == (0, [1], True)
    of_baseline = [it for it in server.requests[paid:] if it.system == "Answer briefly.\n"]
    assert {request.user.split()[0] for request in of_baseline} == {"sealed"}


def test_noise_reports_the_floor_and_opens_no_sealed_case(cli, server, write_eval):
    done = cli("noise", write_climb(write_eval, []), "--json", "--min-gain", 0.05)

    assert (done.code, done.json["ready"], done.json["min_gain"]) == (3, False, 0.05)
    assert done.json["floor"] == pytest.approx(0.1648, abs=1e-4)
    assert len(server.requests) == 40 + 30 and not asked(server, "sealed")


@pytest.mark.slow
def test_a_climb_resumes_in_mid_round_and_mid_sealed_without_paying_twice(cli, server, write_eval):
    path = write_climb(write_eval, ["mend=all/9", BIG_GAIN], concurrency=1)
    outages = [
        lambda request: BIG_GAIN in request.system and request.user.startswith("heldout"),
        lambda request: request.user == "sealed 7",
    ]
    codes = []
    for flags, fails in zip((["--max-rounds", 2], ["--resume"]), outages, strict=True):
        server.script = lambda request, fails=fails: Fail(401) if fails(request) else obey(request)
        codes.append(cli("climb", path, *flags).code)
    assert len(open_context(path).store.read(OPENINGS)) == 1
    server.script = obey

    result = cli("climb", path, "--resume", "--json").json

    assert codes == [4, 4]
    assert [r["decision"] for r in result["rounds"]] == ["kept", "kept"]
    assert result["stop"] == "max_rounds", "the first command's flag still holds"
    assert (result["sealed"]["gain"], result["sealed"]["opening"]) == (0.5, 1)
    answered = table(path, "trials").query("outcome == 'answered'")
    assert not answered.duplicated(["variant", "case_id", "repeat"]).any()
    assert len(server.requests) == len(answered) + len(outages)


def test_drafts_that_only_make_the_app_fail_are_named_as_such(cli, server, write_eval):
    server.script = lambda it: Say("So", "max_tokens") if "Ramble" in it.system else obey(it)
    path = write_climb(write_eval, ["Ramble."], climb={"max_rounds": 1})

    (played,) = cli("climb", path, "--json").json["rounds"]

    assert (played["decision"], played["flags"]) == ("reverted", ["drafts_fail"])


@pytest.mark.slow
def test_a_later_opening_is_stricter_and_lists_the_earlier_ones(cli, write_eval):
    path = write_climb(write_eval, [BIG_GAIN], climb={"max_rounds": 1, "min_gain": 0.4})
    first = cli("climb", path, "--json").json
    cli("run", path, "--sealed")

    shown = cli("climb", path).out

    assert (
        "98.8% interval" in shown and "Add new cases" in shown and f"{first['run']}: +40.0" in shown
    )
    assert f"+{BIG_GAIN}" in shown and "kept" in shown


@pytest.mark.slow
def test_the_reserve_grows_with_the_share_of_calls_that_fail(cli, server, write_eval):
    server.script = lambda request: obey(request) if len(server.requests) % 3 else Fail(500)
    path = write_climb(write_eval, [f"mend=all/{digit}" for digit in "13579"], budget_calls=280)

    result = cli("climb", path, "--json").json

    assert (result["stop"], result["sealed"]["scored"]) == ("budget", 40)
    assert len(server.requests) <= 280


@pytest.mark.slow
def test_a_budget_ends_the_rounds_and_still_pays_for_the_sealed_result(cli, server, write_eval):
    lines = [f"mend=all/{digit}" for digit in "13579"]
    path = write_climb(write_eval, lines, climb={"budget_calls": 210})

    result = cli("climb", path, "--json").json

    assert (result["stop"], len(result["rounds"]), result["sealed"]["scored"]) == ("budget", 3, 40)
    assert len(server.requests) <= 210


@pytest.mark.slow
def test_a_dollar_cap_holds_when_a_patch_makes_every_call_dearer(cli, write_eval):
    padded = [f"mend=all/{digit} " + f"pad{digit} " * 60 for digit in "13579"]
    prices = {"claude-haiku-5-5": {"input": 1000, "output": 0}}  # a dollar for 1,000 tokens
    path = write_climb(write_eval, padded, prices=prices, budget_usd=25)

    result = cli("climb", path, "--json").json

    assert (result["stop"], result["rounds"][-1]["decision"]) == ("budget", "inconclusive")
    assert result["sealed"]["scored"] == 40 and result["cost_usd"] <= 25


@pytest.mark.slow
def test_unscored_sealed_trials_leave_the_climb_open_for_a_resume(cli, server, write_eval):
    path = write_climb(write_eval, [BIG_GAIN], climb={"max_rounds": 1})
    server.script = lambda request: Fail(500) if "sealed 1" in request.user else obey(request)
    first = cli("climb", path, "--json")
    server.script, paid = obey, len(server.requests)

    second = cli("climb", path, "--resume", "--json")

    assert (first.code, first.json["recommend"], first.json["sealed"]["scored"]) == (3, False, 18)
    assert (second.code, second.json["recommend"], len(server.requests) - paid) == (0, True, 22)


@pytest.mark.slow
def test_on_stall_continue_goes_on_while_a_patch_could_help(cli, server, write_eval):
    def proposer_or_app(request):
        if request.model == "claude-haiku-5-5":
            return obey(request)
        return "missing_guidance" if list(request.schema["properties"]) == ["label"] else "{}"

    server.script = proposer_or_app
    settings = {"drafts": 1, "stall_rounds": 1, "max_rounds": 2, "on_stall": "continue"}
    path = write_climb(write_eval, [], climb=settings | {"proposer": {"model": "claude-opus-5-6"}})

    result = cli("climb", path, "--json").json

    assert (result["stop"], len(result["rounds"])) == ("max_rounds", 2)
    assert result["stall"]["fixable"]


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"budget_calls": 100}, "need at least 154 calls"),
        ({"budget_usd": 0.0001}, "budget_usd: 0.0001 is too small"),
        ({"app": {"logged": True}}, "app.logged"),
        ({"app": {"model": "claude-haiku-5-5"}}, "nothing to edit"),
        ({"climb": {"guardrails": {"safty": 0}}}, "'safty' is no metric"),
        ({"climb": {"objective": "cost", "ladder": ["mystery"]}}, "price of 'mystery'"),
    ],
)
@pytest.mark.slow
def test_a_hopeless_climb_is_refused_before_any_call(cli, server, write_eval, sections, message):
    done = cli("climb", write_climb(write_eval, [], **sections))

    assert done.code == 2 and message in done.err
    assert not server.requests
