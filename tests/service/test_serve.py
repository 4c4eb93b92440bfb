"""One `evalclimb serve` for all of these, used as a team would use it."""

import json
import os
import re
import signal
import sqlite3
import threading
from contextlib import closing, contextmanager

import httpx
import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from tests.confirm import desk
from tests.review.browsing import asked, press
from tests.scripted import HANG, Fail, ScriptedServer
from tests.service.conftest import listening
from tests.service.parity import CLIMB, app, sloppy_until_patched, worse
from tests.service.processes import EVALCLIMB, free_ports, kill_tree, running, wait_until
from tests.service.team import ENDS, NOTIFY, Team, write_eval

pytestmark = pytest.mark.slow


def write_tickets(folder):
    def write(rows, files, **sections):
        write_eval(folder, "help desk", 1, **sections)
        pd.DataFrame(rows).to_csv(folder / "cases.csv", index=False)
        for name, text in files.items():
            (folder / name).write_text(text)

    desk.write_desk(write)
    return folder


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    folder, [port] = tmp_path_factory.mktemp("team"), free_ports()
    log, ui = folder / "serve.log", f"http://127.0.0.1:{port}"
    evals = [
        write_eval(folder / "climbed", "parity.v2", 100, climb=CLIMB),
        write_eval(folder / "resumed", "resumed", 100, climb=CLIMB | {"max_rounds": 4}),
        write_eval(folder / "cancelled", "cancelled", 100, climb=CLIMB),
        write_eval(folder / "watched", "watched", 12, nightly={"cron": "* * * * *"}),
        write_eval(folder / "fell", "fell", 60, nightly={"notify": NOTIFY}),
        write_tickets(folder / "desk"),
    ]
    home = folder / "home"
    home.mkdir(mode=0o755)
    with (
        ScriptedServer() as claude,
        listening() as hook,
        httpx.Client(base_url=f"{ui}/api", timeout=60) as api,
    ):
        claude.script = app(sloppy_until_patched)
        env = os.environ | {"PREFECT_HOME": str(home), "ANTHROPIC_BASE_URL": claude.url}
        command = [*EVALCLIMB, "serve", *evals, "--port", port]
        with running(command, log, env=env, cwd=folder) as serve:
            wait_until(lambda: serve.poll() or f"Prefect UI: {ui}" in log.read_text(), "serve")
            assert serve.poll() is None, log.read_text()
            password = (home / "evalclimb/password").read_text().strip()
            api.auth = tuple(password.split(":"))
            yield Team(
                folder=folder,
                ui=ui,
                api=api,
                password=password,
                env=env,
                claude=claude,
                serve=serve,
                hook=hook,
            )


@pytest.fixture
def browser_page(team, browser):
    """Asked for a report's password, its user pastes the one that the UI took."""
    pasted = {"username": "me", "password": team.password}
    page = browser.new_page(viewport={"width": 1280, "height": 720}, http_credentials=pasted)
    page.set_default_timeout(120_000)
    page.route(lambda url: not url.startswith(team.ui), lambda route: route.abort())
    return page


@pytest.fixture
def ui(team, browser_page):
    log_in(team, browser_page, "/v2/deployments")
    return browser_page


def log_in(team, page, path):
    page.goto(f"{team.ui}{path}")
    page.locator("input[type=password]").fill(team.password)
    page.get_by_role("button", name="Login").click()
    page.locator("input[type=password]").wait_for(state="detached")


def open_form(team, page, deployment):
    page.goto(f"{team.ui}/v2/deployments/deployment/{team.deployment(deployment)}/run")
    page.get_by_role("spinbutton", name="budget_usd").wait_for()


def submit(page):
    with page.expect_response("**/create_flow_run") as created:
        page.get_by_role("button", name="Submit").click()
    run = created.value.json()["id"]
    page.goto("about:blank")
    return run


def open_question(team, page, run):
    page.goto(f"{team.ui}/v2/runs/flow-run/{run}")
    page.get_by_role("button", name="Open menu").click()
    page.get_by_role("menuitem", name="Resume").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("link", name="Read the patch").wait_for()
    return dialog


def resume(page):
    with page.expect_response("**/resume"):
        page.get_by_role("dialog").get_by_role("button", name="Resume").click()
    page.goto("about:blank")  # the run's live graph takes a whole core


def assert_says_cancelled(team, run):
    summary = team.summary(run)
    assert summary["description"] == "Cancelled" and "Waiting" not in summary["data"]
    assert "with `resume` on" in summary["data"] and "Open the report" in summary["data"]


@contextmanager
def answering(team, name, script):
    """Answers one eval's app otherwise. A night of another may be running."""
    others = team.claude.script
    team.claude.script = lambda request: (script if name in request.system else others)(request)
    try:
        yield
    finally:
        team.claude.script = others


def test_the_schedule_fires_a_night(team):
    """It comes first, since it also stops a night from starting every minute."""
    nightly = team.deployment("nightly/watched")
    wanted = {"deployment_id": {"any_": [nightly]}, "state": {"type": {"any_": ENDS}}}
    night, *_ = wait_until(
        lambda: team.post("/flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC"), "a night"
    )
    team.api.post(f"/deployments/{nightly}/pause_deployment").raise_for_status()
    assert (night["auto_scheduled"], night["name"]) == (True, "nightly watched")
    assert night["state_name"] == "Completed"
    assert len(pd.read_parquet(team.folder / "watched/.evalclimb/pins")) == 1


def test_a_climb_is_started_approved_and_read_in_the_ui(team, ui, tmp_path):
    open_form(team, ui, "climb/parity.v2")
    form = ui.locator("form").inner_text()
    assert "If empty: no cap" in form and not {"float", "None", "int", "str"} & set(form.split())
    ui.get_by_label("Run Name").fill("Shorter prompt")
    ui.get_by_role("spinbutton", name="smallest_gain").fill("0.45")
    ui.get_by_role("button", name="Select approve").click()
    ui.get_by_role("option", name="both").click()
    ui.screenshot(path=tmp_path / "form.png")
    run = submit(ui)

    team.answer(run, approve=True)
    wait_until(lambda: "Read the patch" in str(team.post("/artifacts/filter")), "the patch")
    team.wait_for_question(run)
    dialog = open_question(team, ui, run)
    ui.screenshot(path=tmp_path / "pause.png")
    expect(dialog.get_by_role("switch")).to_be_in_viewport(ratio=1)
    link = dialog.get_by_role("link", name="Read the patch").get_attribute("href")
    assert "Think twice." in team.api.get(team.ui + link).text.partition("awaits approval")[2]
    resume(ui)
    message = team.wait_for(run, "COMPLETED")["message"]

    [stored] = pd.read_parquet(team.folder / "climbed/.evalclimb/runs").itertuples()
    apply = f"evalclimb apply {team.folder}/climbed/eval.yaml {stored.id}"
    assert json.loads(stored.options)["overrides"] == {"min_gain": 0.45}
    assert team.get(f"/flow_runs/{run}")["name"] == "Shorter prompt"
    assert message.startswith("Ship this change.") and apply in message
    assert "round 1: held-out" in [task["name"] for task in team.post("/task_runs/filter")]

    ui.goto(f"{team.ui}/v2/runs/flow-run/{run}?tab=Artifacts")
    assert team.summary(run)["description"] == "Ship this change"
    ui.get_by_text("Ship this change").click()
    for text in ("100.0%", "To write the change to your files", apply, "kept"):
        ui.get_by_text(text).first.wait_for()
    ui.screenshot(path=tmp_path / "summary.png")
    with ui.expect_response("**/reports/**") as report:
        ui.get_by_role("link", name="Open the report").click()
    assert report.value.headers["content-security-policy"] == "sandbox allow-scripts"
    ui.locator("#found summary").first.wait_for()
    assert ui.locator("h1").inner_text() == "Ship this change"


def test_the_first_ui_takes_the_password_and_opens_a_report(team, browser_page):
    page, run = browser_page, team.start("run/parity.v2")
    team.wait_for(run, "COMPLETED")
    log_in(team, page, "/deployments")

    page.goto(f"{team.ui}/artifacts/artifact/{team.summary(run)['id']}")
    link = page.get_by_role("link", name="Open the report")
    page.goto(link.evaluate("link => link.href"))

    assert page.locator("meta[name=generator]").get_attribute("content") == "evalclimb"


def test_a_climb_whose_key_is_refused_says_so_and_how_to_resume(team, ui):
    with answering(team, "parity.v2", lambda request: Fail(401)):
        team.wait_for(run := team.start("climb/parity.v2"), "FAILED")

    ui.goto(f"{team.ui}/v2/artifacts/artifact/{team.summary(run)['id']}")
    ui.get_by_role("heading", name="Stopped with no result").wait_for()
    for text in ("refused the key", "restart of serve", "climb deployment with resume on"):
        expect(ui.locator("p", has_text=text).first).to_be_visible()


def test_a_climb_is_confirmed_in_the_ui_and_has_one_verdict(team, ui, browser):
    with answering(team, "desk", desk.sort):
        climb = team.start("climb/help desk")
        assert "start the `confirm` deployment" in team.wait_for(climb, "COMPLETED")["message"]
        open_form(team, ui, "confirm/help desk")
        confirm = submit(ui)
        waiting = team.wait_for(confirm, "COMPLETED")["message"]

    ui.goto(f"{team.ui}/v2/artifacts/artifact/{team.summary(confirm)['id']}")
    link = ui.get_by_role("link", name="Open the labelling page").evaluate("link => link.href")
    ui.goto("about:blank")
    assert waiting.startswith("Don't ship yet") and link in waiting
    with httpx.Client(trust_env=False) as stranger:
        assert stranger.get(link.replace("help%20desk", "fell")).status_code == 403
        assert stranger.post(f"{link[:-2]}/api/queue").status_code == 403

    labeller = browser.new_page()  # who has no password
    labeller.goto(link)
    labeller.get_by_label("Your name").fill("First labeller")
    press(labeller, "Enter")
    for _ in range(40):
        press(labeller, str(sorted(desk.LABELS).index(desk.truth(asked(labeller))) + 1))
    expect(labeller.get_by_text("Every pair is labelled")).to_be_visible()

    for run in (climb, confirm):
        wait_until(
            lambda run=run: "Ship" in team.wait_for(run, "COMPLETED")["message"], "a verdict"
        )
        assert team.summary(run)["description"] == "Ship this change"
    ui.goto(f"{team.ui}/v2/artifacts/artifact/{team.summary(climb)['id']}")
    ui.get_by_text("40 of 40 pairs labelled").first.wait_for()
    ui.goto(ui.get_by_role("link", name="Open the report").evaluate("link => link.href"))
    assert ui.locator("h1").inner_text() == "Ship this change"


def test_a_regressed_night_is_listed_in_the_first_ui_and_its_notification_has_links(
    team, browser_page
):
    team.add_hook(PREFECT_API_URL=f"{team.ui}/api", PREFECT_API_AUTH_STRING=team.password)
    for script, state in ((app(), "COMPLETED"), (app(worse), "FAILED")):
        with answering(team, "fell", script):
            team.wait_for(night := team.start("nightly/fell"), state)
    page, name = browser_page, team.get(f"/flow_runs/{night}")["name"]

    page.set_viewport_size({"width": 1280, "height": 1600})  # the list draws only what is in view
    log_in(team, page, "/deployments")
    for listing in (
        f"deployments/deployment/{team.deployment('nightly/fell')}",
        "runs?state=Failed",
    ):
        page.goto(f"{team.ui}/{listing}")
        page.get_by_role("link", name=name).first.wait_for()

    said = team.told("fell: regression")
    links = dict(re.findall(r"^(.+): (http\S+)$", said, re.MULTILINE))
    assert not re.search(f"{team.folder}|--[a-z]|\\b[0-9a-f]{{12,}}\\b", said.partition("\n\n")[0])
    page.goto(links["In Prefect"])
    page.get_by_text(name).first.wait_for()
    page.goto(links["The cases that got worse"])
    assert page.locator("h1").inner_text() == "Regression"
    expect(page.locator("#cases")).to_be_in_viewport()


def test_nothing_is_open_without_the_password_or_to_a_foreign_host(team):
    events = f"{team.ui}/api/events/out".replace("http", "ws")
    with httpx.Client(base_url=team.ui, trust_env=False) as stranger:
        assert stranger.post("/api/block_documents/filter").status_code == 401
        assert stranger.get("/reports/watched/any").status_code == 401
        assert stranger.get("/reports/watched/any", auth=("evalclimb", "")).status_code == 401
    with connect(events, subprotocols=["prefect"], proxy=None) as stream:
        stream.send(json.dumps({"type": "auth", "token": "evalclimb:wrong"}))
        with pytest.raises(ConnectionClosed):
            stream.recv()
    for path in ("/api/admin/version", "/reports/watched/any", "/v2/"):
        assert team.api.get(team.ui + path, headers={"Host": "rebound.example"}).status_code == 400
    assert team.api.get("/admin/version", headers={"Host": "localhost:8000"}).status_code == 200

    home, printed = team.folder / "home", (team.folder / "serve.log").read_text()
    private = [home / "evalclimb", home / "evalclimb/password", *home.glob("prefect.db*")]
    assert not [path for path in private if path.stat().st_mode & 0o077]
    assert f"{home}/evalclimb/password" in printed and team.password not in printed


def test_a_resume_keeps_the_settings_and_approvals_and_a_no_is_a_persons(team, ui):
    first = team.start("climb/resumed", rounds=1, approve="patches", budget_usd=None)
    team.wait_for_question(first)
    team.post(f"/flow_runs/{first}/set_state", state={"type": "CANCELLING"})
    team.wait_for(first, "CANCELLED")
    assert_says_cancelled(team, first)
    ui.goto(f"{team.ui}/v2/artifacts/artifact/{team.summary(first)['id']}")
    ui.get_by_role("heading", name="Cancelled").wait_for()
    expect(ui.locator("p", has_text="climb deployment with resume on").first).to_be_visible()

    open_form(team, ui, "climb/resumed")
    ui.get_by_role("switch", name="resume").click()
    run = submit(ui)
    team.wait_for_question(run)
    open_question(team, ui, run).get_by_role("switch").click()
    resume(ui)

    assert "Nothing to ship." in team.wait_for(run, "COMPLETED")["message"]
    rounds = pd.read_parquet(team.folder / "resumed/.evalclimb/rounds")
    assert (list(rounds.decision), list(rounds.declined)) == (["reverted"], [True])
    assert "| 1 | declined by a person |" in team.summary(run)["data"]


def test_a_run_starts_while_another_writer_holds_the_database(team):
    database = sqlite3.connect(team.folder / "home/prefect.db", 60, check_same_thread=False)
    path = f"/deployments/{team.deployment('build/watched')}/create_flow_run"
    with closing(database):
        database.execute("BEGIN IMMEDIATE")
        threading.Timer(2, database.commit).start()
        started = team.api.post(path, json={})
    assert started.status_code == 201
    assert team.wait_for(started.json()["id"], "COMPLETED")["message"] == "The cases are built."


def test_edited_parameters_cannot_name_code_or_paths(team):
    path = f"/deployments/{team.deployment('climb/parity.v2')}/create_flow_run"
    refused = team.api.post(path, json={"parameters": {"objective": "mine.py:main"}})
    assert (refused.status_code, "objective" in refused.text) == (409, True)
    parameters = {"eval_file": str(team.folder / "cancelled")}
    run = team.post(path, parameters=parameters, enforce_parameter_schema=False)["id"]
    team.wait_for(run, "FAILED", "CRASHED")
    assert not team.post("/task_runs/filter", flow_runs={"id": {"any_": [run]}})


def test_a_cancelled_climb_keeps_what_was_paid_for(team):
    answer, answered = team.claude.script, []

    def hang_after_thirty(request):
        if "cancelled" not in request.system:  # a night that was scheduled before its pause
            return answer(request)
        answered.append(request)
        return HANG if len(answered) > 30 else answer(request)

    team.claude.script = hang_after_thirty
    run = team.start("climb/cancelled")
    wait_until(lambda: len(answered) > 40, "the climb's trials")
    team.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
    team.wait_for(run, "CANCELLED")
    assert_says_cancelled(team, run)
    team.claude.script = answer
    trials = pd.read_parquet(team.folder / "cancelled/.evalclimb/trials")
    assert list(trials.outcome).count("answered") == 30

    resumed = team.command(*EVALCLIMB, "climb", "cancelled", "--resume", "--json")
    assert json.loads(resumed.stdout)["run"] == trials.run[0]
    assert "Starting a Prefect" not in resumed.stderr


def test_a_spend_that_is_not_approved_calls_no_model(team):
    def calls():
        return sum("cancelled" in request.system for request in team.claude.requests)

    before = calls()
    run = team.start("climb/cancelled", approve="spend")
    team.answer(run, approve=False)

    ended = team.wait_for(run, "FAILED")
    assert ended["message"] == "Stopped with no result. The spend was not approved."
    assert calls() == before


def test_it_listens_on_loopback_only_and_ctrl_c_leaves_nothing_running(team):
    children = psutil.Process(team.serve.pid).children(recursive=True)
    sockets = [c for child in children if child.is_running() for c in child.net_connections()]
    assert {c.laddr.ip for c in sockets if c.status == "LISTEN"} == {"127.0.0.1"}
    team.serve.send_signal(signal.SIGINT)
    assert team.serve.wait(90) == 0
    assert psutil.wait_procs(children, timeout=10)[1] == []
    assert (team.folder / "serve.log").read_text().endswith("Stopped.\n")


def test_a_restart_keeps_the_password_closes_an_open_database_and_allows_the_proxy(team):
    kill_tree(team.serve)
    database, log = team.folder / "home/prefect.db", team.folder / "again.log"
    database.chmod(0o644)
    [port] = free_ports()
    command = [*EVALCLIMB, "serve", "resumed", "--port", port]
    env = team.env | {"PREFECT_UI_URL": "https://evals.example"}
    with running(command, log, env=env, cwd=team.folder):
        wait_until(lambda: "Prefect UI: https://evals.example" in log.read_text(), "serve")
        version = f"http://127.0.0.1:{port}/api/admin/version"
        assert team.api.get(version, headers={"Host": "evals.example"}).status_code == 200
    assert not database.stat().st_mode & 0o077
