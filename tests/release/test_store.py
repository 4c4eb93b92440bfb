"""The released store, blocks and deployments, used as someone who has upgraded would."""

import asyncio
from pathlib import Path

import pandas as pd
import pytest
from prefect import get_client
from prefect.blocks.core import Block
from prefect.flow_engine import load_flow, run_flow
from pydantic import SecretStr

from evalclimb import Eval, blocks
from tests.release.conftest import latest_release
from tests.release.models import JUDGE

UNFINISHED_RUN = {"57a2306": "run-20261227-131716-486c", "58e7b6f": "run-20270102-113514-1a51"}
UNFINISHED_CLIMB = {
    "57a2306": "climb-20261227-131721-4936",
    "58e7b6f": "climb-20270102-113514-ce79",
}
WINNER = "Answer briefly.\nMend 1 and 3.\nMend 5 and 7.\n"


def app_calls(server):
    return [request for request in server.requests if request.model != JUDGE]


def test_cases_and_trials_open_with_their_scores(released, recorded):
    printed, codes = recorded("printed"), Eval(released)

    assert codes.cases().split.value_counts().to_dict() == printed["build"]["splits"]
    for name in ("run", "better_run", "nightly"):
        trials = codes.trials(printed[name]["run"])
        assert (len(trials), trials.passed.mean()) == (30, printed[name]["score"])
    climbed = codes.trials(printed["climb"]["run"])
    sealed = climbed[climbed.split == "sealed"].groupby("variant").passed.mean().to_dict()
    assert sealed == {printed["climb"]["baseline"]: 0.5, printed["climb"]["winner"]: 0.9}


@pytest.mark.parametrize(
    ("name", "figure"), [("better_run", "80.0%"), ("nightly", "50.0%"), ("climb", "+40.0")]
)
@pytest.mark.slow
def test_each_kind_of_run_is_reported(cli, released, recorded, name, figure):
    run = recorded("printed")[name]["run"]

    done = cli("report", released, run, "--output", released.with_name("page.html"), "--json")

    assert (done.code, done.json["run"]) == (0, run)
    assert figure in Path(done.json["report"]).read_text()


def test_the_pin_and_a_run_compare_as_they_did(cli, released, recorded):
    then = recorded("printed")["compare"]

    now = cli("compare", released, "baseline", then["after"], "--json").json

    assert now["interval"] == pytest.approx(then["interval"])
    same = ("before", "cases", "before_score", "after_score", "verdict", "better", "worse")
    assert {key: now[key] for key in same} == {key: then[key] for key in same}


def test_the_finished_climb_is_applied(released, recorded):
    applied = Eval(released).apply()

    assert (applied.run, applied.forced) == (recorded("printed")["climb"]["run"], False)
    assert released.with_name("prompt.md").read_text() == WINNER


@pytest.mark.slow
def test_the_unfinished_run_resumes_and_is_held_against_the_pin(prefect, server, release, released):
    answered = set(Eval(released).trials(UNFINISHED_RUN[release]).dropna(subset="passed").input)

    result = Eval(released).run(resume=True, against="baseline")

    assert (result.run, result.score, result.scored) == (UNFINISHED_RUN[release], 0.5, 30)
    assert (result.unreviewed, result.comparison.change, result.exit_code) == (27, 0, 0)
    asked = [request.user for request in app_calls(server)]
    assert answered and answered.isdisjoint(asked) and len(answered) + len(asked) == 30


@pytest.mark.slow
def test_the_unfinished_climb_resumes_in_mid_round_and_is_applied(
    prefect, cli, server, release, released
):
    done = cli("climb", released, "--resume", "--json")

    assert done.code == 0, done.err
    result = done.json
    assert (result["run"], result["recommend"]) == (UNFINISHED_CLIMB[release], True)
    assert [played["decision"] for played in result["rounds"]] == ["kept", "kept"]
    assert (result["sealed"]["gain"], result["sealed"]["opening"]) == (pytest.approx(0.4), 2)
    unsealed = [request for request in app_calls(server) if "sealed" not in request.user]
    assert 0 < len(unsealed) < 30 and all("Mend 5" in request.system for request in unsealed)
    assert cli("apply", released, "--json").json["run"] == UNFINISHED_CLIMB[release]
    assert released.with_name("prompt.md").read_text() == WINNER


@pytest.mark.slow
def test_reviews_still_stand(prefect, cli, released, recorded):
    status = cli("review", released, "--status", "--json").json

    then = recorded("printed")["review"]
    assert (status["cases"], status["answers"]) == (then["cases"], then["answers"])


@pytest.mark.slow
def test_the_next_night_is_held_against_the_released_pin(prefect, cli, released, recorded):
    night = cli("nightly", released, "--json").json

    assert (night["verdict"], night["pinned"]) == ("steady", False)
    assert night["baseline"]["before"] == recorded("printed")["pin"]["run"]


def test_every_run_is_listed(cli, released):
    stored = pd.read_parquet(released.parent / ".evalclimb/runs")

    listed = cli("runs", released, "--json").json["runs"]

    assert {row["run"] for row in listed} == set(stored[stored.name == "codes"].id)


@latest_release
def test_every_run_has_its_report(cli, released, recorded):
    printed = recorded("printed")
    files = {"ticket_run": "tickets.yaml", "confirm": "tickets.yaml", "crashed_run": "own.yaml"}

    for name in (*files, "guardrail_run", "lossy_run", "side_by_side", "regressed_night"):
        file = released.with_name(files.get(name, released.name))
        done = cli("report", file, printed[name]["run"], "--json")

        assert done.code == 0, (name, done.err)
        assert done.json["run"] in Path(done.json["report"]).read_text()


@latest_release
def test_lost_trials_keep_their_outcomes_and_regressions_their_verdict(cli, released, recorded):
    printed = recorded("printed")

    lossy = Eval(released).trials(printed["lossy_run"]["run"])
    crashed = Eval(released.with_name("own.yaml")).trials()

    assert lossy.outcome.value_counts().to_dict() == {"answered": 21, "cut_off": 5, "api_error": 4}
    assert crashed.outcome.value_counts().to_dict() == {"answered": 27, "app_crash": 3}
    for name in ("guardrail_run", "regressed_night"):
        done = cli("compare", released, "baseline", printed[name]["run"], "--json")
        assert (done.code, done.json["verdict"]) == (1, "regression"), name
    assert cli("compare", released, "baseline", printed["lossy_run"]["run"]).code in (1, 3)


@latest_release
def test_the_confirmation_keeps_its_labels_and_is_applied(cli, released, recorded):
    tickets, then = released.with_name("tickets.yaml"), recorded("printed")["confirm"]

    now = cli("confirm", tickets, "--status", "--json").json

    assert (now["run"], now["labelled"], now["recommend"]) == (then["run"], 20, True)
    assert [now["gain"], *now["interval"]] == pytest.approx([then["gain"], *then["interval"]])
    assert not Eval(tickets).apply().forced
    assert released.with_name("sorting.md").read_text() == "Sort the ticket.\nRead with care.\n"


@latest_release
def test_redacted_tickets_keep_their_splits_reviews_and_purge(prefect, cli, released, recorded):
    tickets = released.with_name("tickets.yaml")
    header, *rows = released.with_name("tickets.csv").read_text().splitlines()
    released.with_name("tickets.csv").write_text("\n".join([header, *rows[::-1]]))

    assert Eval(tickets).build().purged == 4

    def by_number(cases):
        return {case["input"].split()[0]: case["split"] for case in cases}

    cases = Eval(tickets).cases().to_dict("records")
    assert by_number(cases) == by_number(recorded("printed")["ticket_cases"])
    assert cli("review", tickets, "--status", "--json").json["cases"]["trusted"] == 10


@pytest.fixture
def api(prefect):
    """Posts to the Prefect server, and so stores records with no help from today's classes."""
    with get_client(sync_client=True) as client:
        yield lambda path, **body: client.request("POST", path, json=body).json()


def store_block(api, block, name):
    slug = {"slug": {"any_": [block["type"]["slug"]]}}
    [kind] = api("/block_types/filter", block_types=slug) or [api("/block_types/", **block["type"])]
    schema = api("/block_schemas/", fields=block["schema"], block_type_id=kind["id"])
    ids = {"block_type_id": kind["id"], "block_schema_id": schema["id"]}
    api("/block_documents/", name=name, data=block["data"], **ids)


def test_block_documents_load(api, release, recorded):
    for stored in recorded("prefect")["blocks"]:
        store_block(api, stored, f"released-{release}")

        block = Block.load(f"{stored['type']['slug']}/released-{release}")

        assert type(block) is getattr(blocks, stored["schema"]["title"])
        for field, value in stored["data"].items():
            found = getattr(block, field)
            assert (found.get_secret_value() if isinstance(found, SecretStr) else found) == value


@pytest.mark.slow
def test_a_deployment_runs_its_bound_eval_with_stored_blocks(
    api, server, release, released, recorded
):
    stored = recorded("prefect")
    for block in stored["blocks"]:
        store_block(api, block, f"bound-{release}")
    with released.open("a") as eval_file:
        eval_file.write(
            f"credentials: {{block: bound-{release}}}\nstore: {{block: bound-{release}}}"
        )
    flow_runs = {}
    for name, deployment in stored["deployments"].items():
        made = api("/deployments/", flow_id=api("/flows/", name=name)["id"], **deployment)
        with get_client(sync_client=True) as client:
            flow_runs[name] = client.create_flow_run_from_deployment(made["id"])
        assert load_flow(flow_runs[name]).name == name

    run = flow_runs["run"]
    state = run_flow(load_flow(run), run, {"resume": True}, return_type="state")

    assert asyncio.run(state).is_completed()
    assert Eval(released).trials(UNFINISHED_RUN[release]).passed.count() == 30
    assert all("dummy-key-from-a-block" in str(request.headers) for request in server.requests)


@latest_release
@pytest.mark.parametrize(
    "damage",
    [lambda whole: whole[: len(whole) // 2], lambda whole: b"", lambda whole: whole[200:]],
    ids=["truncated", "empty", "headless"],
)
@pytest.mark.slow
def test_a_damaged_compacted_part_is_named(cli, released, recorded, damage):
    run = recorded("printed")["run"]["run"]
    [part] = released.parent.glob(f".evalclimb/trials/{run}/*+*.parquet")
    part.write_bytes(damage(part.read_bytes()))

    done = cli("report", released, run, "--json")

    assert done.code == 2 and f"{part} is damaged" in done.json["error"]
