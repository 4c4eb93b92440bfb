"""Edits that are tried on a few train cases, by a person and by a proposer's command."""

import sys

import pytest

from evalclimb import Eval
from tests.climb.shop import obey, rows
from tests.evals import table
from tests.gateway.conftest import CLIENT

pytestmark = pytest.mark.usefixtures("prefect")
MEND = "".join(f"mend=all/{digit}\n" for digit in (1, 3, 5, 7, 9))


def ids_of(path, split):
    cases = table(path, "cases")
    return list(cases[cases.split == split].id)


@pytest.mark.slow
def test_a_try_uses_no_round_and_its_trials_count_when_the_files_are_handed_in(
    cli, server, write_eval
):
    server.script = obey
    path = write_eval(rows(14, 6, 6), repeats=1, budget_calls=110)
    folder = path.parent / "work"
    prompt = folder / "files/prompt.md"

    def turn(*flags):
        before = len(server.requests)
        done = cli("climb", path, "--workspace", folder, *flags)
        return done, [request.user for request in server.requests[before:]]

    turn("--force")
    assert "--try" in (folder / "INDEX.md").read_text()
    prompt.write_text("harm=all/0\n")
    one = Eval(path).workspace(folder, try_on=ids_of(path, "train")[0][:8])
    assert ([it.id for it in one.tried.cases], one.rounds) == (ids_of(path, "train")[:1], [])

    prompt.write_text(MEND)
    done, tried = turn("--try")
    assert "improved 6 and worsened 0" in " ".join(done.out.split())
    assert len(tried) == 8 and all(user.startswith("train") for user in tried)
    assert len(list(folder.glob("tried/*.txt"))) == 8 and prompt.read_text() == MEND

    refusals = {
        "exactly one train case": (MEND, "--case", ids_of(path, "heldout")[0]),
        "copies": (f"{MEND}Case {ids_of(path, 'train')[0]} is right.", "--try"),
        "for tries in this round": (
            f"{MEND}More.",
            *(f"--case={it}" for it in ids_of(path, "train")),
        ),
        "plays no round": (MEND, "--try", "--why", "Both."),
    }
    for message, (text, *flags) in refusals.items():
        prompt.write_text(text)
        done, asked = turn(*flags)
        assert (done.code, asked) == (2, []) and message in " ".join(done.err.split())

    done, asked = turn("--why", "Mends the odd cases.", "--json")
    [played] = done.json["rounds"]
    assert (played["decision"], played["train"]["n"], played["trials"]) == ("kept", 14, 21)
    assert len(asked) == 12 and set(asked).isdisjoint(tried) and not (folder / "tried").exists()


AGENT = f"""
import pathlib, subprocess
def attempt(text, *cases):
    pathlib.Path("files/prompt.md").write_text(text)
    done = subprocess.run(["./try", *cases], capture_output=True, text=True)
    return done.returncode, done.stdout + done.stderr

assert "./try" in pathlib.Path("INDEX.md").read_text()
unrun = next(pathlib.Path("train/not-run").iterdir())
assert "expected: right" in unrun.read_text()
assert attempt("Be kind.", "absent") == (1, "'absent' is not the id of exactly one train case.\\n")
assert "not run -> " in attempt("Be kind.", unrun.stem)[1]
code, said = attempt({MEND!r})
assert code == 0 and "answer: right" in next(pathlib.Path("tried").glob("*.txt")).read_text()
print(said.splitlines()[0])
"""


def test_a_command_tries_its_edits_from_inside_its_run(cli, server, write_eval):
    server.script = obey
    climb = {"proposer": {"command": [sys.executable, "agent.py"]}, "drafts": 2, "max_rounds": 1}
    path = write_eval(rows(100, 16, 4), {"agent.py": AGENT}, climb=climb, budget_calls=300)

    done = cli("climb", path, "--force", "--json")

    [played] = done.json["rounds"]
    assert played["decision"] == "kept" and "improved 6 and worsened 0" in played["patch"]["why"]
    trials = table(path, "trials")
    assert (trials.step == "round 1: try").sum() == 9, "the second draft's tries were the same"
    assert played["trials"] == (trials["round"] == 1).sum()
    assert done.json["calls"] == len(server.requests) == len(trials)


SPENDER = """
import pathlib, subprocess
from client import *
ask("train 0")
pathlib.Path("files/prompt.md").write_text("Be kind.")
subprocess.run(["./try"], check=True)
while "Error" not in tried("train 0"):
    pass
"""


@pytest.mark.slow
def test_a_commands_tries_and_its_own_calls_together_leave_the_sealed_reserve(
    cli, server, write_eval
):
    server.script = obey
    climb = {"proposer": {"command": [sys.executable, "agent.py"]}, "drafts": 1}
    files = {"agent.py": SPENDER, "client.py": CLIENT}
    path = write_eval(rows(10, 4, 5), files, climb=climb, repeats=1, budget_calls=80)

    result = cli("climb", path, "--force", "--json").json

    assert (table(path, "trials").step == "round 1: try").sum() == 8
    assert (result["stop"], len(server.requests)) == ("budget", 80 - 11)
