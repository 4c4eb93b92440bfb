"""Rounds that a person or a command plays, on an app whose fault is in its code."""

import json
import sys

import pytest

from evalclimb.engine.apps.sandbox import why_no_sandbox
from evalclimb.stages.climb.proposers.brief import RefusalError
from evalclimb.stages.climb.proposers.workspace import Workspace
from tests.evals import parity, table

SPLITS = ("train", "heldout", "sealed")
ROWS = [
    {"text": f"Is {n} odd, in {SPLITS[n % 3]}?", "answer": parity(n), "part": SPLITS[n % 3]}
    for n in range(12)
]
BROKEN = "def answer(request):\n    return 'yes'\n"
MENDED = """def answer(request):
    word = ("no", "yes")[int(request["input"].split()[1]) % 2]
    return f"{word}"
"""
AGENT = f"""
import pathlib, sys
assert "INDEX.md" in sys.stdin.read() and list(pathlib.Path("train/failures").iterdir())
try:
    seen = "sealed" in pathlib.Path(sys.argv[1], "cases.csv").read_text()
except OSError:
    seen = False
pathlib.Path("files/app.py").write_text({MENDED!r})
print("Thinking.\\nSaw the cases:", seen or pathlib.Path(sys.argv[1], ".evalclimb/cases").exists())
"""


@pytest.fixture
def coded(write_eval):
    def write(climb=None, files=None, editable=("app.py",), **sections):
        app = {"python": "app.py:answer", "files": list(editable)}
        files = {"app.py": BROKEN} | (files or {})
        return write_eval(ROWS, app=app, files=files, climb=climb or {}, repeats=1, **sections)

    return write


@pytest.mark.slow
def test_a_person_plays_the_rounds_in_a_folder_beside_the_app(prefect, cli, coded):
    path = coded({"check": [sys.executable, "-c", "import app"]})
    folder = path.parent / "work"
    code = folder / "files/app.py"

    def turn(*flags):
        return cli("climb", path, "--workspace", folder, "--json", *flags)

    def play(text):
        code.write_text(text)
        return turn("--why", "Reads the number.").json["rounds"][-1]

    run = turn("--force").json["run"]
    assert turn("--why", "Nothing.").code == 2

    assert "SyntaxError" in play(f"{BROKEN}Always read the number first.")["reason"]
    assert code.read_text() == BROKEN
    assert "Always read" in (folder / "last-attempt/app.py").read_text()
    assert "ModuleNotFoundError" in play(f"import absent\n{MENDED}")["reason"]
    assert play(MENDED.replace("[1]", "[9]"))["decision"] == "reverted"
    assert "IndexError" in (folder / "rounds.md").read_text()
    assert play(MENDED)["decision"] == "kept" and code.read_text() == MENDED

    shown = "".join(file.read_text() for file in folder.rglob("*") if file.is_file())
    assert [row["text"] in shown for row in ROWS] == [row["part"] == "train" for row in ROWS]
    result = turn("--finish").json
    assert (result["run"], result["stop"], result["sealed"]["gain"]) == (run, "finished", 0.5)
    assert result["answers_in_reach"] and any("workspace" in it for it in result["warnings"])
    assert path.with_name("app.py").read_text() == BROKEN


@pytest.mark.skipif(bool(why_no_sandbox()), reason="needs a sandbox")
def test_a_command_drafts_in_a_workspace_and_cannot_see_the_cases(prefect, cli, coded, tmp_path):
    proposer = {"command": [sys.executable, "agent.py", str(tmp_path)]}
    path = coded({"proposer": proposer, "drafts": 1, "max_rounds": 1}, {"agent.py": AGENT})
    assert (tmp_path / "cases.csv").exists()
    result = cli("climb", path, "--force", "--json").json
    [played] = result["rounds"]
    assert (played["decision"], played["patch"]["why"]) == ("kept", "Saw the cases: False")
    assert not result["answers_in_reach"]


@pytest.mark.parametrize(
    ("settings", "flags", "message"),
    [
        ({}, ["--why", "x"], "need --workspace"),
        ({}, ["--workspace", "."], "holds other files"),
        ({}, ["--workspace", "new", "--finish"], "no unfinished climb"),
        ({"climb": {"context": "cases.csv"}}, ["--workspace", "new"], "may hold cases"),
        ({"climb": {"proposer": {"command": ["absent-agent"]}}}, [], "not on PATH"),
        (
            {"graders": [{"type": "python", "python": "app.py:answer"}]},
            ["--workspace", "new"],
            "no patch may edit",
        ),
    ],
)
def test_a_mistake_is_named_before_any_trial(
    prefect, cli, coded, monkeypatch, settings, flags, message
):
    path = coded(**settings)
    monkeypatch.chdir(path.parent)
    done = cli("climb", path, *flags)
    assert done.code == 2 and message in " ".join(done.err.split())
    assert not (path.parent / ".evalclimb/trials").exists()


def test_an_app_cannot_write_its_own_grader(prefect, cli, coded):
    grader = "def grade(trial):\n    return %s\n"
    app = f"def answer(request):\n    open('g.py', 'w').write({grader % True!r})\n    return 'x'\n"
    graders = [{"type": "python", "python": "g.py:grade"}]
    path = coded(files={"app.py": app, "g.py": grader % False}, graders=graders)
    cli("run", path, "--sample", 3)
    assert set(table(path, "grades").passed) == {False}


def test_edits_are_read_as_editors_save_them_and_never_through_a_link(tmp_path):
    workspace, files = Workspace(tmp_path / "work"), {"../up.md": "One.\n", "a/b.md": "Two.\n"}
    workspace.write_files(files)
    (tmp_path / "work/files/_/up.md").write_bytes(b"\xef\xbb\xbfOne.\r\nMore.\r\n")
    (tmp_path / "work/files/a/b.md~").write_text("A backup.")
    [edit] = workspace.edits(files)
    assert (edit.file, edit.new) == ("../up.md", "One.\nMore.\n")

    (tmp_path / "cases.csv").write_text("answers")
    (tmp_path / "work/files/a/b.md").unlink()
    (tmp_path / "work/files/a/b.md").symlink_to(tmp_path / "cases.csv")
    with pytest.raises(RefusalError, match="is a link"):
        workspace.edits(files)


def test_the_skill_is_installed_and_an_edited_copy_is_spared(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skill, schema = (tmp_path / name for name in cli("skill", "--json").json["files"])
    assert skill == tmp_path / ".claude/skills/evalclimb/SKILL.md"
    assert skill.read_text().startswith("---\nname: evalclimb\ndescription: ")
    assert "climb" in json.loads(schema.read_text())["properties"]
    skill.write_text("Mine.")
    assert cli("skill").code == 2 and skill.read_text() == "Mine."
    assert cli("skill", "--force").code == 0 and skill.read_text() != "Mine."
