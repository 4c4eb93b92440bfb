"""Cases with a repository of their own, hidden tests and a diff, for an app of the user's."""

import json
import subprocess
import sys

import pytest

from tests.evals import table

pytestmark = pytest.mark.usefixtures("prefect")

AGENT = """
import json, subprocess, sys

def act(request):
    done = subprocess.run(request["input"], shell=True, capture_output=True, text=True)
    return {"answer": done.stdout, "cost_usd": 0}

if __name__ == "__main__":
    print(json.dumps(act(json.load(sys.stdin))))
"""
HIDDEN = "import unittest, pager\nclass T(unittest.TestCase):\n    def test(self):\n"
HIDDEN += "        self.assertEqual(pager.SIZE, 20, 'secret-check')\n"
FILES = {
    "agent.py": AGENT,
    "AGENTS.md": "Be careful.\n",
    "tasks/paging/pager.py": "SIZE = 10\n",
    "tasks/paging/.gitignore": "build/\n",
    "tasks/other/notes.txt": "other-task\n",
    "hidden/paging/test_pager.py": HIDDEN,
}
FIX = "echo 'SIZE = 20' > pager.py"
TESTS = {"type": "tests", "command": [sys.executable, "-m", "unittest"]}
AS_COMMAND, AS_FUNCTION = {"command": [sys.executable, "agent.py"]}, {"python": "agent.py:act"}


@pytest.fixture
def tasks(write_eval):
    def write(*inputs, app=AS_COMMAND, graders=(TESTS,), files=None):
        case = {"workdir": "tasks/paging/", "hidden_tests": "hidden/paging/", "split": "train"}
        cases = [case | {"input": text} for text in inputs]
        cases.append({"input": "true", "workdir": "tasks/other/", "split": "sealed"})
        return write_eval(
            files=FILES | {"cases.json": json.dumps(cases)} | (files or {}),
            app=app | {"files": ["AGENTS.md"]},
            cases=[{"path": "cases.json"}],
            graders=list(graders),
        )

    return write


def trials_by_input(cli, path):
    shown = (cli("show", path, it, "--json").json for it in set(table(path, "trials").case_id))
    return {case["input"]: case["trials"] for case in shown}


@pytest.mark.parametrize("app", [AS_COMMAND, AS_FUNCTION])
@pytest.mark.slow
def test_each_trial_starts_in_a_fresh_repository_and_leaves_a_diff(cli, tasks, app):
    work = f"git status --short; git log --format=%s; cat pager.py AGENTS.md; {FIX}; "
    work += "mkdir build; touch build/x; printf '\\0' > new.bin; git commit -qam Fix && echo ok"
    path = tasks(work, app=app)

    assert cli("run", path, "--json", "--repeats", 2).json["score"] == 1

    for trial in trials_by_input(cli, path)[work]:
        assert trial["answer"] == "Start\nSIZE = 10\nBe careful.\nok\n"
        assert trial["diff"] == (
            "new.bin changed, and is binary or too large to compare\n"
            "--- a/pager.py\n+++ b/pager.py\n@@ -1 +1 @@\n-SIZE = 10\n+SIZE = 20\n"
        )
    assert (path.parent / "tasks/paging/pager.py").read_text() == "SIZE = 10\n"


def test_hidden_tests_and_other_workdirs_are_out_of_reach(cli, tasks, tmp_path, sandbox):
    look = (
        f"grep -rhs -e secret-[c]heck -e other-[t]ask .. {tmp_path}; "
        f"for it in . ../app {tmp_path}; do git -C $it log --all -p; done"
    )
    path = tasks(look, files={"tests/copy.py": HIDDEN})
    git = "git init -q; git add .; git -c user.name=a -c user.email=a@b commit -qm All"
    subprocess.run(git, shell=True, cwd=tmp_path, check=True)

    cli("run", path)

    [trial] = trials_by_input(cli, path)[look]
    assert "+SIZE = 10" in trial["answer"]
    assert "secret-check" not in trial["answer"]
    assert "other-task" not in trial["answer"]
    assert "secret-check" in trial["grades"][0]["reason"]


def test_an_app_cannot_pass_by_changing_the_tests_or_their_runner(cli, tasks):
    reasons = {
        "echo > test_pager.py": "secret-check",
        "mkdir test_pager.py; touch test_pager.py/x": "secret-check",
        "echo 'import os; os._exit(0)' > test_a.py": "secret-check",
        "echo 'print(\"OK\")' > unittest.py": "passes even with the hidden tests broken",
        "echo 'import os; os._exit(0)' > pager.py": "without printing",
        "echo 'import os; print(\"OK\", flush=True); os._exit(0)' > pager.py": "passes even",
    }
    merged = ["sh", "-c", f"{sys.executable} -m unittest 2>&1"]
    path = tasks(*reasons, graders=[TESTS | {"command": merged, "prints": "OK"}])

    assert cli("run", path, "--json").json["score"] == 0

    for text, [trial] in trials_by_input(cli, path).items():
        assert reasons[text] in trial["grades"][0]["reason"]


@pytest.mark.parametrize(
    ("command", "hidden"),
    [(["-m", "unittest"], HIDDEN), (["test_pager.py"], "import pager\nassert pager.SIZE == 20\n")],
    ids=["unittest", "script"],
)
@pytest.mark.slow
def test_code_that_exits_with_0_in_mid_test_does_not_pass(cli, tasks, command, hidden):
    exits = 'echo \'import os\ndef __getattr__(name):\n if name == "SIZE": os._exit(0)'
    exits += "\n raise AttributeError' > pager.py"
    graders = [TESTS | {"command": [sys.executable, *command]}]
    path = tasks(FIX, exits, graders=graders, files={"hidden/paging/test_pager.py": hidden})

    assert cli("run", path, "--json").json["score"] == 0.5

    [trial] = trials_by_input(cli, path)[exits]
    assert "does not run them to their end" in trial["grades"][0]["reason"]


@pytest.mark.slow
def test_other_graders_see_what_was_left(cli, tasks):
    grader = """
from pathlib import Path
def check(trial):
    folder = Path(trial["folder"])
    texts = [(folder / name).read_text() for name in ("pager.py", "test_pager.py", "rules/size")]
    return texts[0] == texts[2] and "secret-check" in texts[1] and "+SIZE" in trial["diff"]
"""
    graders = [
        {"type": "python", "python": "grader.py:check", "files": ["rules/"]},
        {"type": "file", "path": "*.py", "pattern": "20"},
    ]
    cheat = "mkdir rules; echo 'SIZE = 30' | tee pager.py rules/size"
    files = {"grader.py": grader, "rules/size": "SIZE = 20\n"}
    path = tasks(FIX, cheat, graders=graders, files=files)

    cli("run", path)

    passed = {
        k: [it["passed"] for it in v[0]["grades"]] for k, v in trials_by_input(cli, path).items()
    }
    assert passed == {FIX: [True, True], cheat: [False, False]}


@pytest.mark.slow
def test_mended_hidden_tests_grade_the_stored_trial_and_a_new_workdir_is_a_new_case(cli, tasks):
    path = tasks(FIX)
    cli("run", path)
    (path.parent / "hidden/paging/test_pager.py").write_text(HIDDEN.replace("20", "30"))

    assert cli("regrade", path, "--json").code == 0
    assert (len(table(path, "trials")), sorted(table(path, "grades").passed)) == (1, [False, True])

    (path.parent / "tasks/paging/pager.py").write_text("SIZE = 15\n")
    cli("run", path)
    assert table(path, "trials").case_id.nunique() == 2


@pytest.mark.slow
def test_a_purge_erases_the_workdir_and_the_diff(cli, tasks):
    path = tasks(FIX)
    cli("run", path)
    assert len(table(path, "case_files")) == 4

    assert cli("purge", path, table(path, "trials").case_id[0]).code == 0

    assert list(table(path, "case_files").content) == [b"other-task\n"]
    assert "SIZE" not in table(path, "trials").to_csv()


def test_an_app_that_cannot_start_in_a_workdir_is_refused(cli, server, tasks):
    done = cli("run", tasks(FIX, app={"model": "claude-haiku-5-5"}))
    assert (done.code, server.requests) == (2, [])
    assert "has a workdir" in done.err
