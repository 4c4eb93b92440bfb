"""A purge takes a case out of all that we wrote, whenever it comes, and touches nothing else."""

import json
import stat
import subprocess
import sys

import pandas as pd
import pyarrow.parquet as pq
import pytest

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.ground.base.case import case_id
from evalclimb.stages.cases.purge import purge_cases
from tests.climb.shop import obey, rows
from tests.evals import odd_rows, right
from tests.scripted import Fail

pytestmark = pytest.mark.usefixtures("prefect")

PRIVATE = "I am Zebulon Quill of Marsh Lane,\nand my insulin parcel has gone missing again"
DOOMED = case_id(PRIVATE)
QUOTE = "i am zebulon quill of marsh lane"
ROW = {"text": PRIVATE, "answer": "right", "part": "train"}
PROPOSER = f"""
from evalclimb import Edit, Patch

def propose(brief):
    line = ["mend=all/1", "mend=all/3"][brief.round - 1]
    why = "It fails on {QUOTE}." if brief.round == 1 else "More of the same."
    return Patch(why=why, edits=[Edit(file="prompt.md", old="", new=line)])
"""


def shop(request):
    return "wrong" if request.user == PRIVATE else obey(request)


def purge(path):
    context = open_context(path)
    return purge_cases(context.eval_file, context.history, [DOOMED])


def files_that_hold_it(folder):
    def text(path):
        return (
            str(pq.read_table(path).to_pylist()) if path.suffix == ".parquet" else path.read_text()
        )

    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {str(path.relative_to(folder)) for path in files if "zebulon" in text(path).lower()}


def git(folder, *arguments):
    done = subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)
    return done.stdout.decode().split()


@pytest.mark.parametrize("own_gitignore", [False, True])
def test_in_the_users_folder_only_our_files_are_touched_hidden_or_private(
    cli, server, write_eval, tmp_path, own_gitignore
):
    server.script = lambda request: "wrong" if request.user == PRIVATE else right(request)
    theirs = [
        "index.html",
        "reports/q3.html",
        "notes.tmp",
        "drafts/old/.x.tmp",
        "cases/all/x.parquet",
    ]
    theirs = dict.fromkeys(theirs, PRIVATE) | ({".gitignore": "*.log\n"} if own_gitignore else {})
    files = {f"results/{name}": text for name, text in theirs.items()}
    path = write_eval([ROW, *odd_rows(3, part="train")], files, store="results", repeats=1)
    results = tmp_path / "results"
    modes = {it: it.stat().st_mode for it in (results, *results.rglob("*"))}
    git(tmp_path, "init")

    assert cli("run", path).code == cli("report", path).code == 0
    shown = git(tmp_path, "ls-files", "--others", "--exclude-standard", "results")
    ours = set(results.rglob("*")) - set(modes)
    assert set(shown) == {*files, *["results/format.json"] * own_gitignore}
    assert len(ours) > 20 and not any(it.stat().st_mode & 0o077 for it in ours)
    purged = cli("purge", path, DOOMED, "--json").json

    assert (purged["reports"], purged["rows"]["trials"]) == (1, 1)
    assert {name: (results / name).read_text() for name in theirs} == theirs
    assert {it: it.stat().st_mode for it in modes} == modes


def test_a_store_is_private_unless_its_folder_is_set_up_for_a_group(cli, write_eval, tmp_path):
    def modes(folder):
        return {stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.rglob("*"))}

    (tmp_path / "team").mkdir()
    (tmp_path / "team").chmod(0o2770)

    cli("build", write_eval())
    cli("build", write_eval(store="team"))

    assert modes(tmp_path / ".evalclimb") == {0o700, 0o600}
    assert modes(tmp_path / "team") == {0o2770, 0o660}


def test_a_run_goes_on_through_a_purge_and_writes_nothing_back(cli, server, write_eval, tmp_path):
    path = write_eval([ROW, *odd_rows(6, part="train")], repeats=2, concurrency=1)

    def purging(request):
        if len(server.requests) == 3:
            purge(path)
        is_lost = request.user in (PRIVATE, "Is 5 odd?")  # an error may quote another request
        return Fail(400, message=f"prompt is too long: {PRIVATE!r}") if is_lost else right(request)

    server.script = purging
    done = cli("run", path, "--json")

    assert done.code == 0, done.err
    assert cli("report", path).code == 0
    assert files_that_hold_it(tmp_path) == {"cases.csv"}
    trials = pd.read_parquet(tmp_path / ".evalclimb/trials")
    assert len(trials) == 12 and all("[purged]" in error for error in trials.error.dropna())


@pytest.mark.parametrize(
    "when",
    [
        "mend=all/1",
        *(
            pytest.param(when, marks=pytest.mark.slow)
            for when in ("mend=all/3", "sealed", "afterwards")
        ),
    ],
)
def test_a_purge_reaches_a_climb_whose_patch_quoted_the_case(
    cli, server, write_eval, tmp_path, when
):
    climb = {"min_gain": 0.4, "max_rounds": 2, "drafts": 1, "proposer": {"python": "p.py:propose"}}
    path, purges = write_eval([ROW, *rows(20, 20, 20)], {"p.py": PROPOSER}, climb=climb), []

    def purging(asked):
        if when in asked.text and not purges:
            purges.append(None)
            purge(path)
        return shop(asked)

    server.script = purging
    done = cli("climb", path, "--json")
    if not purges:
        assert any(name.startswith(".evalclimb/rounds") for name in files_that_hold_it(tmp_path))
        purge(path)

    assert done.code in (0, 3), done.err
    assert [played["decision"] for played in done.json["rounds"]] == ["kept", "kept"]
    assert files_that_hold_it(tmp_path) == {"cases.csv", "p.py"}
    assert cli("report", path).code == 0
    assert files_that_hold_it(tmp_path) == {"cases.csv", "p.py"}
    rounds = pd.read_parquet(tmp_path / ".evalclimb/rounds")
    assert json.loads(rounds.patch[0])["why"] == "It fails on [purged]."


@pytest.mark.slow
def test_a_purge_reaches_what_we_wrote_outside_the_store(cli, server, write_eval, tmp_path):
    server.script = shop
    path = write_eval([ROW, *rows(20, 20, 20)], climb={"min_gain": 0.4})
    work = tmp_path / "work"
    cli("climb", path, "--workspace", work)
    (work / "files/prompt.md").write_text("Answer briefly.\nmend=all/1\n")
    cli("climb", path, "--workspace", work, "--why", f"It fails on {QUOTE}.")
    cli("report", path, "--output", tmp_path / "page.html")
    for name in ("sheet.csv", "filled.csv"):
        cli("review", path, "--export", tmp_path / name)
    with (tmp_path / "filled.csv").open("a") as sheet:
        sheet.write("an edit\n")
    before = files_that_hold_it(tmp_path)
    assert {"page.html", "sheet.csv", "work/INDEX.md", "work/rounds.md"} <= before

    purged = cli("purge", path, DOOMED, "--json").json

    assert files_that_hold_it(tmp_path) == {"cases.csv", "filled.csv"}
    assert purged["still_in"] == [str(tmp_path / "filled.csv")]
    (work / "files/prompt.md").write_text("Answer briefly.\nmend=all/1\nmend=all/3\n")
    done = cli("climb", path, "--workspace", work, "--why", "More.", "--json")
    assert (done.code, len(done.json["rounds"])) == (0, 2)


@pytest.mark.slow
def test_a_prompt_that_quotes_the_case_is_named_and_never_overwritten(
    cli, server, write_eval, tmp_path
):
    server.script = shop
    prompt = f"Answer briefly.\nFor example: {PRIVATE}\nBe kind.\nBe brief.\n"
    climb = {"min_gain": 0.4, "max_rounds": 2, "drafts": 1, "proposer": {"python": "p.py:propose"}}
    files = {"p.py": PROPOSER.replace(QUOTE, "some"), "prompt.md": prompt}
    path = write_eval([ROW, *rows(20, 20, 20)], files, climb=climb)
    cli("climb", path, "--force")

    assert purge(path).still_in == [str(tmp_path / "prompt.md")]

    assert files_that_hold_it(tmp_path) == {"cases.csv", "prompt.md"}
    assert cli("apply", path, "--force").code == 1
    assert (tmp_path / "prompt.md").read_text() == prompt


@pytest.mark.slow
def test_a_purge_from_another_process_during_a_run(server, write_eval, tmp_path):
    path = write_eval([ROW, *odd_rows(3, part="train")], repeats=3, concurrency=1)

    def purging(request):
        if len(server.requests) == 2:
            command = [sys.executable, "-m", "evalclimb", "purge", path, DOOMED]
            subprocess.run(command, check=True, capture_output=True)
        return PRIVATE if request.user == PRIVATE else right(request)

    server.script = purging

    assert len(Eval(path).run().frame()) == 9
    assert files_that_hold_it(tmp_path) == {"cases.csv"}
