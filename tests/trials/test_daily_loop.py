"""A day's prompt work: find a failure, rerun some cases, and try variants side by side."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from evalclimb import Eval, EvalclimbError
from tests.evals import number_in, odd_rows, right
from tests.manual.pages import ROOT, blocks
from tests.scripted import Say

pytestmark = pytest.mark.usefixtures("prefect")


@pytest.fixture
def tagged(write_eval, server):
    """Twelve open cases, of which 0, 5 and 10 fail, and four sealed ones."""
    server.script = lambda request: right(request) if number_in(request.user) % 5 else "\x1b[2Jhm"
    rows = [
        row | {"part": "sealed" if n > 11 else "train", "topic": "low" if n < 6 else "high"}
        for n, row in enumerate(odd_rows(16))
    ]
    source = {"path": "cases.csv", "input": "text", "expected": "answer", "split": "part"}
    return write_eval(rows, cases=[source | {"tags": "topic"}])


@pytest.mark.slow
def test_two_commands_tell_why_a_case_failed_and_the_second_starts_no_server(cli, tagged):
    ran = cli("run", tagged).out
    _, _, path, case, run = shlex.split(ran.split("To see why: ")[1].splitlines()[0])
    script = (
        "import contextlib, sys\nfrom evalclimb.cli.main import app\n"
        f"for command in ['show', {path!r}, {case[:8]!r}, {run!r}], ['runs', {path!r}]:\n"
        "    with contextlib.suppress(SystemExit): app(command)\n"
        "assert 'prefect' not in sys.modules"
    )

    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)

    assert "Failed (3): " in ran and shown.returncode == 0, shown.stderr
    assert "odd?" in shown.stdout and "exact failed: " in shown.stdout and "75.0%" in shown.stdout
    assert "\x1b" not in shown.stdout
    (trial,) = cli("show", tagged, case, "--json").json["trials"]
    assert (trial["passed"], trial["grades"][0]["grader"]) == (False, "exact")


@pytest.mark.slow
def test_a_filtered_run_says_so_and_is_never_a_baseline(cli, server, tagged):
    def asked(*flags):
        server.requests.clear()
        done = cli("run", tagged, "--json", *flags)
        return done.json, sorted(number_in(request.user) for request in server.requests)

    whole, _ = asked()
    filtered, numbers = asked("--failed", "--tag", "low")

    assert numbers == [0, 5] and "tagged low and that failed in" in filtered["filter"]
    assert len(asked("--case", whole["failed"][0][:8])[1]) == 1
    assert cli("pin", tagged, "--json").json["run"] == whole["run"]
    for command in (["pin"], ["compare"], ["run", "--against"]):
        refused = cli(command[0], tagged, *command[1:], filtered["run"])
        assert refused.code == 2 and "cannot be a baseline" in refused.err
    assert "The tags in use: high, low" in asked("--tag", "lo")[0]["error"]
    assert len(asked("--sample", 10)[1]) == 10
    listed = cli("runs", tagged, "--json").json["runs"]
    assert [bool(run["filter"]) for run in listed] == [False, True, True, False]
    assert listed[-1]["pinned_as"] == ["baseline"]


def test_two_prompts_by_two_models_is_one_command(cli, server, write_eval, tmp_path):
    def app(request):
        skill = 5 + 2 * ("Think" in request.system) + 3 * (request.model == "big")
        answer = right(request) if number_in(request.user) % 10 < skill else "unsure"
        return Say(answer, usage={"input_tokens": 1000, "output_tokens": 0})

    server.script = app
    prices = {"small": {"input": 1, "output": 0}, "big": {"input": 5, "output": 0}}
    path = write_eval(odd_rows(20, part="train"), {"think.md": "Think."}, prices=prices)
    prompts = [word for name in ("prompt.md", "think.md") for word in ("--prompt", tmp_path / name)]

    result = cli(
        "side-by-side", path, *prompts, "--model", "small", "--model", "big", "--json"
    ).json

    rows = result["variants"]
    assert [row["score"] for row in rows] == pytest.approx([0.5, 0.8, 0.7, 1])
    assert [row["change"] for row in rows[1:]] == pytest.approx([0.3, 0.2, 0.5])
    assert [row["cost_usd"] for row in rows] == pytest.approx([0.001, 0.005] * 2)
    assert result["best"].endswith("think.md on big")
    assert len({(request.model, request.system) for request in server.requests[:20]}) == 4
    page = Path(result["report"]).read_text()
    assert "It leads Variant 2 by 20 points" in page and "+50.0" in page


def test_an_eval_of_python_values_keeps_each_app_and_every_graders_reason(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(blocks(ROOT / "docs/reference/python.md", "python")[1], names)
    first = names["colours"]

    def crashes_on_red(trial):
        return 1 / (trial["input"] != "red")

    second = Eval.from_values(
        "colours", app=lambda _: "<b>", cases=names["cases"], graders=[crashes_on_red]
    )
    other, again = second.run(), first.run()

    failed = again.frame().query("not passed").iloc[0]
    assert (again.score, failed.input, failed["reason:is_short"]) == (0.75, "magenta", "7 letters")
    assert failed.transcript[-1]["text"] == "MAGENTA"
    assert "ZeroDivisionError" in other.frame().set_index("input").error["red"]
    assert "&lt;b&gt;" in second.show(again.failed[0], other.run)._repr_html_()


def test_evals_of_one_name_in_two_folders_keep_their_own_closures_and_lambdas(tmp_path):
    def saying(word):
        return Eval.from_values(
            "same",
            app=lambda _: word,
            cases=[{"input": "Hi", "split": "train"}],
            graders=[lambda trial: True, lambda trial: trial["answer"] == "first"],
            folder=tmp_path / word / "same",
        )

    first, _ = saying("first"), saying("second")

    trial = first.run().frame().iloc[0]
    assert (trial.answer, trial["score:python"], trial["score:python_2"]) == ("first", 1, 1)


def test_values_never_overwrite_a_persons_eval(write_eval):
    with pytest.raises(EvalclimbError, match="a person wrote"):
        Eval.from_values("x", app="m", cases=[], graders=[], folder=write_eval().parent)


def test_the_documented_pytest_gate_names_the_cases(cli, server, tagged, monkeypatch):
    monkeypatch.chdir(tagged.parent)
    names = {}
    exec(blocks(ROOT / "docs/reference/python.md", "python")[2], names)
    server.script = right
    passing = Eval(tagged).run().frame().case_id
    cli("pin", tagged)
    server.script = lambda request: "unsure"

    with pytest.raises(AssertionError) as failure:
        names["test_the_app_has_not_regressed"]()

    assert all(case in str(failure.value) for case in passing)


@pytest.mark.slow
def test_the_notebook_runs_and_shows_its_failures(prefect, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    monkeypatch.setenv("PREFECT_API_URL", prefect)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "docs/first-eval.ipynb", as_version=4)

    nbclient.execute(notebook, cwd=tmp_path, timeout=300)

    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ()) if "data" in out]
    result, failures, case = (out.data["text/html"] for out in outputs)
    assert "0.667" in result and "My order has not arrived." in failures and "exact" in case
