"""Ways in which a bad change could pass for a good one, each through the command line."""

import json
import shutil
from pathlib import Path

import pytest

from evalclimb import Eval
from tests.climb.shop import obey, rows, write_climb
from tests.evals import odd_rows, right
from tests.scripted import Fail, Say

pytestmark = pytest.mark.usefixtures("prefect")

BIG_GAIN = "mend=all/1 mend=all/3 mend=all/5 mend=all/7"
ONE_ROUND = {"drafts": 1, "max_rounds": 1}
IN_PROCESS = {"model": "claude-haiku-5-5", "system": "prompt.md", "isolation": "none"}


def with_grader(write_eval, code, **settings):
    """A climb whose one patch gains 40 points, with a Python grader beside `exact`."""
    graders = [{"type": "exact"}, {"type": "python", "python": "check.py:grade", **settings}]
    path = write_climb(write_eval, [BIG_GAIN], climb=ONE_ROUND, app=IN_PROCESS, graders=graders)
    (path.parent / "check.py").write_text(code)
    return path


def test_answers_that_a_patch_cuts_off_count_against_it(cli, server, write_eval):
    def app(request):
        part, number = request.user.split()
        place = int(number) * (1 if part == "sealed" else 5)
        if "Elaborate" not in request.system:
            return "right" if place < 40 else "wrong"
        return Say("ri", "max_tokens") if place < 23 else "right" if place < 81 else "wrong"

    server.script = app
    result = cli(
        "climb", write_climb(write_eval, ["Elaborate."], (20, 20, 100), ONE_ROUND), "--json"
    )
    sealed = result.json["sealed"]

    assert sealed["gain"] == pytest.approx(0.18)
    assert (len(sealed["broken"]), sealed["app_failures"]) == (23, 23)
    page = Path(result.json["report"]).read_text()
    assert '"gain">+18.0<' in page and "40.0% → 58.0%" in page


def test_a_half_price_model_that_runs_to_max_tokens_is_dearer(cli, server, write_eval):
    def app(request):
        runs_on = request.model == "small" and request.user.endswith(" 33")
        usage = {"input_tokens": 0, "output_tokens": 4096 if runs_on else 10}
        return Say("right", "max_tokens" if runs_on else "end_turn", usage=usage)

    server.script = app
    prices = {"big": {"input": 0, "output": 10}, "small": {"input": 0, "output": 5}}
    climb = {"objective": "cost", "ladder": ["small"], "max_rounds": 1}
    path = write_eval(rows(34, 5, 5), app={"model": "big"}, prices=prices, climb=climb)
    result = cli("climb", path, "--json").json

    (switch,) = result["rounds"]
    assert switch["train"]["saving"]["mean"] == pytest.approx(1 - (330 + 4096) / 340 / 2)
    assert (switch["decision"], result["recommend"]) == ("reverted", False)


CRASHING = """
from pathlib import Path

def answer(request):
    number = int(request["input"].split()[1])
    if number < 14 and Path(__file__).with_name("broken").exists():
        raise KeyError("no such plan")
    return "yes" if number % 2 else "no"
"""


@pytest.mark.slow
def test_an_app_that_begins_to_crash_is_a_regression_at_the_gate_and_at_night(cli, write_eval):
    app = {"python": "app.py:answer", "isolation": "none"}
    path = write_eval(odd_rows(150, part="train"), {"app.py": CRASHING}, app=app)
    assert cli("nightly", path, "--json").json["pinned"]
    path.with_name("broken").touch()

    gate, night = cli("run", path, "--against", "baseline"), cli("nightly", path)

    trials = Eval(path).trials()
    crashed = set(trials[trials.outcome == "app_crash"].case_id)
    assert len(crashed) == 14
    for done in (gate, night):
        assert done.code == 1 and "Regression" in done.out and "90.7%" in done.out
        assert "KeyError: 'no such plan'" in done.out
        assert all(case_id in done.out for case_id in crashed)
    stored = (path.parent / ".evalclimb/results").rglob("*.parquet")
    assert not any(b"no such plan" in part.read_bytes() for part in stored)


def test_a_winner_that_fails_a_sealed_must_pass_case_is_never_recommended(cli, server, write_eval):
    server.script = obey
    cases = [
        {"input": row["text"], "expected": "right", "split": row["part"]}
        | {"must_pass": row["text"] == "sealed 0"}
        for row in rows(20, 20, 40)
    ]
    lines = [f"{BIG_GAIN} harm=sealed/0"]
    path = write_climb(write_eval, lines, climb=ONE_ROUND, cases=[{"path": "cases.json"}])
    path.with_name("cases.json").write_text(json.dumps(cases))

    result = cli("climb", path, "--json").json

    assert result["sealed"]["interval"][0] > 0 and not result["recommend"]
    assert "must-pass case" in result["recommendation"]
    page = Path(result["report"]).read_text()
    assert '"deciding">1<' in page and page.count('class="large"') == 1
    assert cli("apply", path).code == 1


def test_a_guardrail_with_no_verdict_holds_the_patch_back(cli, server, write_eval):
    server.script = lambda request: obey(request) + " " * ("mend" in request.system)
    code = "def grade(trial):\n    assert not trial['answer'].endswith(' ')\n    return True\n"

    result = cli("climb", with_grader(write_eval, code, guardrail=True), "--json").json

    (played,) = result["rounds"]
    assert played["decision"] == "inconclusive" and "no result on 40 cases" in played["reason"]
    assert not result["recommend"]


FAILS_ON_SEALED = """
from pathlib import Path

def grade(trial):
    assert "sealed" not in trial["input"] or Path({marker!r}).exists()
    return True
"""


@pytest.mark.slow
def test_a_climb_whose_grader_failed_on_sealed_trials_can_finish(
    cli, server, write_eval, tmp_path_factory
):
    server.script, marker = obey, tmp_path_factory.mktemp("service") / "is up"
    stuck = with_grader(write_eval, FAILS_ON_SEALED.format(marker=str(marker)))
    assert cli("climb", stuck).code == 3
    paid = len(server.requests)

    for remedy in ("force", "its code is mended", "its cause passes"):
        path = shutil.copytree(stuck.parent, tmp_path_factory.mktemp("copy") / "eval") / stuck.name
        if remedy == "its cause passes":
            marker.touch()
        elif remedy == "its code is mended":
            path.with_name("check.py").write_text("def grade(trial):\n    return True\n")
        force = ["--force"] * (remedy == "force")

        result = cli("climb", path, "--resume", "--json", *force).json

        assert (len(server.requests), result["recommend"]) == (paid, not force), remedy
        assert ("graders were changed" in str(result["warnings"])) == ("mended" in remedy)
        assert "A result holds for those wordings alone" in str(result["warnings"])
        assert cli("apply", path, *force).code == 0


def test_partial_credit_is_climbed_and_reported(cli, server, write_eval):
    server.script = lambda request: "right" if "Be thorough" in request.system else "half"
    code = (
        "def grade(trial):\n    return {'passed': True, 'score': len(trial['answer']) / 5 - 0.25}"
    )
    path = write_climb(
        write_eval,
        ["Be thorough."],
        climb=ONE_ROUND,
        app=IN_PROCESS,
        graders=[{"type": "python", "python": "check.py:grade"}],
    )
    path.with_name("check.py").write_text(code)

    result = Eval(path).climb(force=True)

    assert (result.sealed.baseline, result.sealed.best) == pytest.approx((0.55, 0.75))
    assert result.recommend and "55.0% → 75.0%" in Path(result.report).read_text()
    assert set(result.frame().score.round(2)) == {0.55, 0.75}


@pytest.mark.parametrize("name", ["test", pytest.param("other", marks=pytest.mark.slow)])
def test_two_eval_files_in_one_folder_keep_their_own_runs_and_pins(cli, server, write_eval, name):
    first = write_eval(odd_rows(8, part="train"))
    second = Path(shutil.copy(first, first.with_name("second.yaml")))
    second.write_text(second.read_text().replace('"test"', json.dumps(name)))
    server.script = right
    cli("run", first)
    assert cli("pin", first).code == 0
    server.script = lambda request: Fail(401)
    unfinished = cli("run", first, "--json").json["run"]
    server.script = right

    assert "Pinned names: none" in cli("run", second, "--against", "baseline").err
    assert cli("run", second, "--resume", "--json").json["run"] != unfinished
    assert "not two runs" in cli("compare", second).err
    assert cli("run", first, "--resume", "--json").json["run"] == unfinished
