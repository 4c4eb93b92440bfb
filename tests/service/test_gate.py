import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest

from tests.evals import number_in, odd_rows, table
from tests.scripted import Fail
from tests.service.parity import app, careless_if_told, rows, worse

pytestmark = pytest.mark.usefixtures("prefect")

APP = """
from pathlib import Path

def answer(request):
    number = int("".join(filter(str.isdigit, str(request["input"]))))
    assert Path("node_modules/needed.txt").exists()
    return "yes" if number % 2 == {odd} else "no"
"""


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    done = subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True
    )
    return done.stdout


def commit_all(folder):
    for command in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(folder, *command)


def test_a_pinned_baseline_gates_a_run_and_compare_repeats_the_verdict(
    write_eval, server, cli, tmp_path
):
    eval_file, junit, summary = write_eval(rows(60)), tmp_path / "out/j.xml", tmp_path / "s.md"
    server.script = app()
    first = cli("run", eval_file, "--json").json["run"]
    assert cli("pin", eval_file, "--name", "release").out == f"Pinned {first} as release.\n"

    server.script = app(worse)
    gated = cli("run", eval_file, "--against", "release", "--junit", junit, "--markdown", summary)
    assert gated.code == 1
    assert "Regression" in gated.out and "smallest drop" in gated.out
    assert ElementTree.parse(junit).find(".//testcase/failure") is not None
    assert "Regression" in summary.read_text()

    again = cli("compare", eval_file, "--json")
    assert (again.code, again.json["before"], again.json["cases"]) == (1, first, 45)
    assert cli("compare", eval_file, again.json["after"], first).code == 0
    assert cli("compare", eval_file, first, first, "--margin", "0.01").code == 3


def test_a_git_ref_is_run_on_todays_cases_and_the_work_tree_stays(
    write_eval, server, cli, tmp_path
):
    write_eval(rows(8))
    commit_all(tmp_path)
    eval_file = write_eval(rows(60), files={"prompt.md": "Be careless.\n"})
    before, server.script = git(tmp_path, "status", "--porcelain"), app(careless_if_told)

    gated = cli("run", eval_file, "--against", "HEAD", "--json")
    assert (
        cli("show", eval_file, gated.json["failed"][0], "--json").json["run"] == gated.json["run"]
    )

    comparison = gated.json["comparison"]
    assert (gated.code, comparison["cases"], comparison["before_score"]) == (1, 45, 1)
    assert comparison["after_score"] == gated.json["score"] < 0.8
    assert len(server.requests) == 90
    assert git(tmp_path, "status", "--porcelain") == before


@pytest.mark.slow
def test_a_git_ref_runs_its_own_code_with_todays_ignored_dependencies(write_eval, cli, tmp_path):
    files = {".gitignore": "node_modules/\n", "node_modules/needed.txt": "x"}
    own = {"python": "app.py:answer"}
    write_eval(rows(10), files | {"app.py": APP.format(odd=1)}, app=own)
    commit_all(tmp_path)
    eval_file = write_eval(rows(10), files | {"app.py": APP.format(odd=0)}, app=own)
    comparison = cli("run", eval_file, "--against", "HEAD", "--json").json["comparison"]
    assert (comparison["before_score"], comparison["after_score"]) == (1, 0)
    assert (comparison["before_name"], comparison["changed"]) == ("HEAD", ["app.py"])


def test_other_graders_are_refused_before_any_call_until_the_run_is_regraded(
    write_eval, server, cli
):
    server.script = app()
    first = cli("run", write_eval(rows(12)), "--json").json["run"]
    eval_file = write_eval(rows(12), graders=[{"type": "regex", "pattern": "yes"}])
    server.requests.clear()
    refused = cli("run", eval_file, "--against", first)
    assert (refused.code, server.requests) == (2, [])
    assert f"regrade EVAL {first}" in refused.err

    cli("regrade", eval_file, first)
    comparison = cli("run", eval_file, "--against", first, "--json").json["comparison"]
    assert comparison["before_score"] == comparison["after_score"] < 1


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (["--against", "no-such-thing"], "no-such-thing"),
        (["--against", "--help"], "--help"),
        (["--against", "x", "--margin", "5"], "0.05"),
        (["--junit", "out.xml"], "--against"),
    ],
)
def test_a_bad_flag_costs_nothing(write_eval, server, cli, flags, named):
    finished = cli("run", write_eval(), *flags)
    assert (finished.code, server.requests) == (2, [])
    assert named in finished.err


def test_a_git_ref_runs_with_its_own_submodule(write_eval, cli, tmp_path):
    code = "from lib.words import WORD\n\ndef answer(request):\n    return WORD\n"
    files = {"app.py": code, "lib/words.py": "WORD = 'yes'\n"}
    cases = [{"text": f"Word {word}", "answer": "yes", "part": "train"} for word in "ab"]
    eval_file = write_eval(cases, files=files, app={"python": "app.py:answer"})
    commit_all(tmp_path / "lib")
    commit_all(tmp_path)
    (tmp_path / "lib/words.py").write_text("WORD = 'no'\n")

    assert cli("run", eval_file, "--against", "HEAD", "--json").json["comparison"]["change"] == -1


def test_an_endpoint_is_not_compared_with_itself(write_eval, server, cli, tmp_path):
    eval_file = write_eval(app={"url": server.url})
    commit_all(tmp_path)

    refused = cli("run", eval_file, "--against", "HEAD")

    assert (refused.code, server.requests) == (2, []) and "Pin a run" in refused.err


def wrong_below(count, otherwise=lambda request: None):
    wrong = app(lambda number, request: number < count and "careless" in request.system)
    return lambda request: otherwise(request) or wrong(request)


@pytest.mark.parametrize("pinned_has_the_gap", [True, False])
@pytest.mark.slow
def test_a_resumed_gate_never_answers_with_an_older_run(
    write_eval, server, cli, pinned_has_the_gap
):
    eval_file = write_eval(odd_rows(60, part="train"), faults={"retries": 0})
    server.script = app()
    if not pinned_has_the_gap:
        cli("run", eval_file)
        cli("pin", eval_file)
    server.script = lambda request: Fail(503) if number_in(request.user) == 1 else app()(request)
    cli("run", eval_file)
    server.script = app(worse)
    if pinned_has_the_gap:
        cli("pin", eval_file)
        assert cli("run", eval_file, "--against", "baseline", "--resume").code == 2
    assert cli("run", eval_file, "--against", "baseline").code == 1
    server.requests.clear()

    resumed = cli("run", eval_file, "--against", "baseline", "--resume")

    assert (resumed.code, server.requests) == (2, [])


@pytest.mark.parametrize("lost", ["the ref's run", "the ref's rerun", "today's rerun"])
@pytest.mark.slow
def test_a_resume_fills_the_gaps_of_every_run_of_a_gate(write_eval, server, cli, tmp_path, lost):
    cases = odd_rows(20, part="train")
    write_eval(cases)
    commit_all(tmp_path)
    eval_file = write_eval(cases, {"prompt.md": "Be careless.\n"}, faults={"retries": 0})
    seen = Counter()

    def outage(request):
        side, number = "careless" in request.system, number_in(request.user)
        seen[side, number] += 1
        name = ("today's " if side else "the ref's ") + (
            "rerun" if seen[side, number] > 1 else "run"
        )
        return name == lost and number in (0, 1) and Fail(503)

    server.script = wrong_below(3, outage)
    first = cli("run", eval_file, "--against", "HEAD", "--json")
    assert first.code == 3
    server.script = wrong_below(3)

    resumed = cli("run", eval_file, "--against", "HEAD", "--resume", "--json")

    assert (resumed.code, resumed.json["run"]) == (1, first.json["run"])
    assert (table(eval_file, "trials").outcome == "answered").sum() == 2 * (20 + 3 * 3)
    assert cli("run", eval_file, "--against", "HEAD", "--resume").code == 2


@pytest.mark.slow
def test_a_gate_that_its_budget_stops_resumes_to_the_same_trials(write_eval, server, cli, tmp_path):
    cases, files = odd_rows(20, part="train"), {"prompt.md": "Be careless.\n"}
    write_eval(cases)
    commit_all(tmp_path)
    server.script = wrong_below(3)
    gate = ["--against", "HEAD", "--resume", "--json"]

    for calls in (30, 45, 53):
        stopped = cli("run", write_eval(cases, files, budget_calls=calls), *gate)
        assert (stopped.json["stop"], len(server.requests)) == ("budget", calls)
    resumed = cli("run", write_eval(cases, files, budget_calls=100), *gate)

    assert (resumed.code, len(server.requests)) == (1, 2 * (20 + 3 * 3))
