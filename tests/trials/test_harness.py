"""What counts as the same app and the same graders."""

import re
import subprocess
import sys
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path

import pytest
from anthropic.types import TextBlock

from evalclimb import Eval, EvalclimbError
from tests.evals import odd_rows, table

CASES = [{"input": f"word {n}", "split": "train"} for n in range(4)]
LIMITS = {"words": 10}


def longer_than(limit):
    return lambda trial: len(trial["answer"]) > limit


def with_default(limit):
    def grade(trial, *, limit=limit):
        return len(trial["answer"]) > limit

    return grade


def is_longer(trial, limits):
    return len(trial["answer"]) > limits[0]


@dataclass
class Longer:
    limit: int

    def __call__(self, trial):
        return len(trial["answer"]) > self.limit


def limit_in_force():
    return LIMITS["words"]


def with_global(limit):
    LIMITS["words"] = limit
    return lambda trial: len(trial["answer"]) > limit_in_force()


def with_pattern(limit):
    matches = re.compile(f".{{{limit}}}").match
    return lambda trial: bool(matches(trial["answer"]))


def echo(request):
    return request["input"]


def graded_by(grader, folder, app=echo, **settings):
    return Eval.from_values("x", app=app, cases=CASES, graders=[grader], folder=folder, **settings)


def test_runs_whose_grader_captured_another_value_are_not_compared(prefect, tmp_path):
    strict = graded_by(longer_than(10), tmp_path).run()
    lenient = graded_by(longer_than(1), tmp_path)

    assert (strict.score, lenient.run().score) == (0, 1)
    with pytest.raises(EvalclimbError, match="graders"):
        lenient.compare()
    assert graded_by(longer_than(10), tmp_path).run(against=strict.run).comparison.change == 0


@pytest.mark.parametrize(
    "make",
    [
        with_default,
        with_global,
        with_pattern,
        Longer,
        lambda limit: Longer(limit).__call__,
        lambda limit: partial(is_longer, limits=[limit]),
        lambda limit: longer_than(itemgetter(limit)),
        lambda limit: longer_than(Namespace(file=Path(f"{limit}.txt"))),
        lambda limit: longer_than(Namespace(step=TextBlock(type="text", text=str(limit)))),
    ],
)
def test_a_value_counts_however_a_function_holds_it(make, tmp_path):
    def written(limit):
        graded_by(make(limit), tmp_path)
        return {file.name: file.read_text() for file in tmp_path.glob("function_*")}

    assert written(10) == written(10) != written(1)


def test_an_app_that_counts_its_calls_resumes_and_another_does_not(prefect, tmp_path):
    calls = []

    def counting(log, word, api_key):
        total = 0

        def app(request):
            nonlocal total
            total += bool(api_key)
            log.append(request)
            return word

        return app

    def run(word, api_key, **flags):
        app = counting(calls, word, api_key)
        return graded_by(longer_than(1), tmp_path, app, concurrency=1).run(**flags)

    with pytest.raises(EvalclimbError, match="budget_calls"):
        run("yes", "first", budget_calls=2)
    with pytest.raises(EvalclimbError, match="Cannot resume"):
        run("no", "first", resume=True)
    assert (run("yes", "rotated", resume=True).scored, len(calls)) == (4, 4)


@pytest.mark.slow
def test_a_function_is_the_same_in_a_new_process(tmp_path):
    program = """
import enum, functools, logging, threading
import anthropic, pandas, pydantic
from evalclimb import Eval

class Reply(pydantic.BaseModel):
    mood: enum.Enum("Mood", "glad sad")

log, lock, client = logging.getLogger("app"), threading.Lock(), anthropic.Anthropic()
words, frame = {"red", "green", "blue"}, pandas.DataFrame({"a": [1]})

@functools.cache
def helper(word):
    return word in {"one", "two", "three"}

def app(request):
    return str([Reply, log, lock, client, words, frame, helper, object(), app])

Eval.from_values("x", app=functools.partial(app), cases=[], graders=[], folder=".")
"""
    (tmp_path / "program.py").write_text(program)

    def written(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
        return {file.name: file.read_text() for file in tmp_path.glob("function_*")}

    assert written("program.py") == written("program.py")
    assert written("-c", program) == written("-c", program)  # with no source, as at a prompt


@pytest.mark.slow
def test_a_resume_takes_a_new_key_and_no_other_new_value(prefect, cli, write_eval, monkeypatch):
    def run(*flags, mode="a", passed="a", dotenv="a", data="a", key="first-key-1"):
        monkeypatch.setenv("PASSED", passed)
        env = {"MODE": mode, "OTHER": "${PASSED}", "SHOP_KEY": key, "DB": f"pg://me:{key}@db"}
        files = {
            "app.py": "def answer(request):\n    return open('rules.json').read()\n",
            ".env": f"MODEL={dotenv}\nAPI_TOKEN={key}\n",
            "rules.json": data,
        }
        app = {"python": "app.py:answer", "env": env}
        path = write_eval(odd_rows(2, part="train"), files=files, app=app, concurrency=1)
        return path, cli("run", path, "--json", *flags).json

    run("--budget-calls", "1")

    for change, place in {
        "mode": "app.env",
        "passed": "app.env",
        "dotenv": ".env",
        "data": "rules.json",
    }.items():
        assert run("--resume", **{change: "b"})[1]["changed"] == [f"the values in {place}"]
    assert run("--resume", key="second-key-2")[1]["scored"] == 2
    path, _ = run(key="third-key-3")
    assert table(path, "runs").harness.nunique() == 1  # so it says nothing of the key


def test_a_resume_refuses_a_new_value_of_a_name_that_is_passed_on(
    prefect, cli, write_eval, monkeypatch
):
    files = {"app.py": "def answer(request):\n    return 'yes'\n"}
    app = {"python": "app.py:answer", "env": ["MODE"]}
    path = write_eval(odd_rows(2, part="train"), files=files, app=app, concurrency=1)
    monkeypatch.setenv("MODE", "fast")
    cli("run", path, "--budget-calls", "1")
    monkeypatch.setenv("MODE", "careful")

    assert cli("run", path, "--resume", "--json").json["changed"] == ["the values in app.env"]


def test_a_variable_that_a_grader_names_is_part_of_it(prefect, cli, server, write_eval):
    def run(**env):
        path = write_eval(
            odd_rows(1, part="train"),
            files={"grader.py": "import os\n\ngrade = lambda trial: os.environ['LIMIT'] == '1'"},
            app={"model": "claude-haiku-5-5", "env": env},
            graders=[{"type": "python", "python": "grader.py:grade"}],
        )
        cli("run", path)
        return cli("compare", path)

    server.script = lambda request: "yes"
    run(LIMIT="10", MODE="a")

    assert run(LIMIT="10", MODE="b").code == 0
    assert "graders" in run(LIMIT="1", MODE="b").err


def test_values_never_overwrite_a_persons_prompt(tmp_path):
    (tmp_path / "prompt.md").write_text("Mine.")

    with pytest.raises(EvalclimbError, match=r"prompt\.md"):
        graded_by("exact", tmp_path, prompt="Another.")
