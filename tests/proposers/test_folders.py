"""A skill's folder as a target: what a patch may do in it, and how `apply` writes that."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalclimb import Edit, Patch
from evalclimb.api.runtime import open_context
from evalclimb.engine.trials.harness import with_code_kept
from evalclimb.ground.base.errors import CheckFailedError, InputError
from evalclimb.ground.base.front_matter import front_matter
from evalclimb.ground.base.variant import Variant
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.climb.apply import rewrites
from evalclimb.stages.climb.canary import MARKER, canary_of, is_read_on_demand
from evalclimb.stages.climb.proposers.brief import RefusalError
from evalclimb.stages.climb.proposers.checks import Checks
from evalclimb.stages.climb.proposers.copying import CopyCheck
from evalclimb.stages.climb.proposers.patches import merge, patched
from evalclimb.stages.climb.proposers.workspace import Workspace
from evalclimb.stages.climb.rewrites import git_patch, write
from tests.climb.shop import rows

DIR = ".claude/skills/refunds/"
MAIN = f"{DIR}SKILL.md"
SKILL = """---
name: refunds
description: >
  Helps with
  refunds.
---
Read references/old.md first.
<!-- evalclimb:fixed -->
Never refund twice.
<!-- evalclimb:end -->
"""
KEY = "sk-ant-api03-" + "a1B2" * 8
EDITABLE = {
    "SKILL.md": SKILL,
    "references/old.md": "Refunds take a year.\n",
    "references/reset-password.md": "Send the link.\r\n",
    "scripts/check": "#!/bin/sh\necho checked\n",
}
KEPT = {
    "assets/logo.png": "\0PNG",
    "evals/cases.jsonl": '{"input": "Hello", "expected": "Hi"}\n',
    "evals/files/answer.txt": "Hi",
    ".env": "TOKEN=x",
    "credentials.json": "{}",
    "notes.md": f"Use {KEY}\n",
    "run.log": "ignored",
}


@pytest.fixture
def skill(write_eval, tmp_path):
    def write_it(**sections):
        files = {DIR + name: text for name, text in (EDITABLE | KEPT).items()}
        files |= sections.pop("files", {}) | {".gitignore": ".claude/\n*.log\n"}
        defaults = {
            "app": {"model": "claude-haiku-5-5", "files": ["prompt.md", DIR]},
            "cases": [{"path": f"{DIR}evals/cases.jsonl", "kind": "handwritten"}],
        }
        path = write_eval(rows(8, 8, 8), files, **defaults | sections)
        (tmp_path / DIR / "scripts/check").chmod(0o750)
        (tmp_path / DIR / "shared").symlink_to(tmp_path)
        return path

    return write_it


def admit(context, *edits, **limits):
    checks = Checks(
        context.baseline(), CopyCheck([]), 5000, folder_of=context.targets.folder_of, **limits
    )
    return checks.admit(Patch(why="test", edits=edits))


def on_disk(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
        if not {".git", ".evalclimb"} & set(path.parts)
    }


def test_only_the_folders_own_text_is_editable(skill):
    files = open_context(skill()).baseline().files
    assert list(files) == ["prompt.md", *(DIR + name for name in EDITABLE)]


def test_the_evals_own_folder_may_be_the_target(write_eval):
    """The eval file, its cases and its grader are not among the editable files."""
    app = {"model": "claude-haiku-5-5", "files": ["./"]}
    path = write_eval(
        files={"grade.py": ""}, app=app, graders=[{"type": "python", "python": "grade.py:f"}]
    )
    assert list(open_context(path).baseline().files) == ["./prompt.md"]


@pytest.mark.parametrize("name", ["old.csv", "weights.json"])
def test_a_copy_of_the_cases_or_a_graders_data_in_the_folder_stops_a_run(write_eval, name):
    files = {"grade.py": "open('texts/weights.json')", "texts/a.md": "A", f"texts/{name}": "{}"}
    path = write_eval(
        files=files,
        app={"model": "claude-haiku-5-5", "files": ["texts/"]},
        graders=[{"type": "python", "python": "grade.py:grade"}],
    )
    context = open_context(path)
    build_case_set(Sources(context.eval_file, context.history))
    if name == "old.csv":
        shutil.copy(path.with_name("cases.csv"), path.parent / "texts/old.csv")
    with pytest.raises(InputError, match=f"texts/{name} holds"):
        with_code_kept(context)
    path.with_name(".evalclimbignore").write_text(name)
    assert list(with_code_kept(context).baseline().files) == ["texts/a.md"]


def add(name, text="Text.\n"):
    return Edit(file=DIR + name, new=text)


def change(old, new):
    return Edit(file=MAIN, old=old, new=new)


def test_a_patch_that_leaves_the_folder_or_breaks_the_skill_is_refused(skill):
    context = open_context(skill())
    for edit, reason in [
        (add("../other/x.md"), "not a plain path"),
        (add("a//b.md"), "not a plain path"),
        (Edit(file="/tmp/x.md", new="x"), "not a declared file"),
        (Edit(file=f"{DIR}scripts/check", rename_to="check"), "not a declared file"),
        (Edit(file="prompt.md", delete=True), "which the eval file names"),
        (add("shared/x.md"), "it is a link"),
        (add("assets/logo.png"), "not UTF-8 text"),
        (add("notes.md"), "secret"),
        (add("more.md", KEY), "secret"),
        (add("evals/more.md"), "another use"),
        (add(".git/config"), "hidden"),
        (add("new.log"), "ignore file"),
        (add("skill.md"), "clashes with"),
        (add("references"), "clashes with"),
        (add("scripts/new.py", "def ("), "no longer parses"),
        (Edit(file=MAIN, delete=True), "is no skill"),
        (Edit(file=f"{DIR}references/old.md", delete=True), "still names it"),
        (change("---\nname", "# Refunds\n---\nname"), "must start with it"),
        (change(">\n  Helps with\n  refunds.", "Use for: refunds"), "valid YAML"),
        (change("Helps with", "x" * 1024), "at most 1,024 characters"),
        (change("description: >\n  Helps with\n  refunds.\n", ""), "`description` must be"),
        (change("name: refunds", "name: Refunds"), "that of its folder"),
        (change("name: refunds", "name: refunds\nallowed-tools: Bash"), "`allowed-tools`"),
        (add("inner/SKILL.md"), "must start with it"),
        (change("Never refund", "Do refund"), "fixed part"),
        (change("<!-- evalclimb:fixed -->\n", ""), "fixed part"),
    ]:
        with pytest.raises(RefusalError) as refusal:
            admit(context, edit)
        assert reason in str(refusal.value), edit


def test_a_skill_may_keep_a_fault_and_gain_no_other():
    loose = {"x/SKILL.md": "---\nname: x\ndescription: Use for: refunds\n---\nBody.\n"}
    checks = Checks(Variant(files=loose), CopyCheck([]), 99)
    assert checks.admit(Patch(why="", edits=[Edit(file="x/SKILL.md", new="More.")]))
    granted = Edit(file="x/SKILL.md", old="name: x", new="name: x\nallowed-tools: Bash")
    with pytest.raises(RefusalError, match="allowed-tools"):
        checks.admit(Patch(why="", edits=[granted]))


def test_a_size_limit_holds_for_a_file_or_a_folder_and_lets_it_shrink(skill):
    context = open_context(skill())
    with pytest.raises(RefusalError, match="its limit is 300"):
        admit(context, add("more.md", "Words. " * 20), max_chars={DIR: 300})
    assert admit(context, add("more.md", "Words. " * 20), max_chars={MAIN: 10})
    assert admit(context, change(" first", ""), max_chars={MAIN: 10})


JINJA = "{% if a %}\nA\n{% endif %}\n{% if b %}\nB {{ b }}\n{% endif %}\nEnd"
HANDLEBARS = "{{#if a}}\nA\n{{/if}}\n{{#if b}}\nB {{b}}\n{{/if}}\nEnd"
LIQUID = "{% unless a %}\nA\n{% endunless %}\n{% unless b %}\nB\n{% endunless %}\nEnd"


@pytest.mark.parametrize("text", [JINJA, HANDLEBARS, LIQUID])
def test_a_template_keeps_its_blocks(text):
    checks, lines = Checks(Variant(files={"p.md": text}), CopyCheck([]), 99), text.split("\n")

    def rewrite(order):
        new = "\n".join(lines[int(at)] for at in order)
        return checks.admit(Patch(why="test", edits=[Edit(file="p.md", old=text, new=new)]))

    assert rewrite("3450126")
    for order in ("013456", "2103456", "01234556"):
        with pytest.raises(RefusalError, match="block tags"):
            rewrite(order)


REORGANISED = [
    change("references/old.md", "references/rules/new.md"),
    add("references/rules/new.md", "Run `echo $HOME {id}`.\n"),
    add("scripts/__init__.py", ""),
    Edit(file=f"{DIR}references/old.md", delete=True),
    Edit(file=f"{DIR}references/reset-password.md", rename_to=f"{DIR}log in.md"),
    Edit(file=f"{DIR}scripts/check", rename_to=f"{DIR}bin/check"),
]


def test_apply_and_git_apply_reorganise_a_folder_alike(skill, tmp_path, tmp_path_factory):
    context = open_context(skill())
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    copy = shutil.copytree(tmp_path, tmp_path_factory.mktemp("git") / "copy", symlinks=True)
    winner = admit(context, *REORGANISED)
    changes = rewrites(context, winner)
    subprocess.run(["git", "apply"], input=git_patch(changes).encode(), cwd=copy, check=True)
    write(changes)

    assert on_disk(tmp_path) == on_disk(copy)
    assert open_context(tmp_path).baseline() == winner
    assert os.access(tmp_path / DIR / "bin/check", os.X_OK)
    assert (tmp_path / DIR / "log in.md").read_bytes() == b"Send the link.\r\n"
    assert all((tmp_path / DIR / name).read_text() == text for name, text in KEPT.items())
    assert rewrites(open_context(tmp_path), winner) == []


def test_a_failure_undoes_additions_and_deletions(skill, tmp_path, monkeypatch):
    context = open_context(skill())
    changes, before = rewrites(context, admit(context, *REORGANISED)), on_disk(tmp_path)
    replace = Path.replace

    def fail_at_the_last(draft, target):
        if target == changes[-1].path:
            raise OSError(28, "No space left on device")
        return replace(draft, target)

    monkeypatch.setattr(Path, "replace", fail_at_the_last)
    with pytest.raises(InputError, match="No file was changed"):
        write(changes)
    assert on_disk(tmp_path) == before


def test_apply_refuses_a_broken_skill_and_what_has_got_in_the_way(skill, tmp_path):
    context = open_context(skill())
    broken = patched(context.baseline(), Patch(why="", edits=[change("---\nname", "name")]))
    with pytest.raises(CheckFailedError, match="front matter"):
        rewrites(context, broken)
    winner = admit(context, *REORGANISED)
    (tmp_path / DIR / "bin").symlink_to(tmp_path)
    with pytest.raises(CheckFailedError, match="it is a link"):
        rewrites(open_context(tmp_path), winner)


def test_a_workspace_adds_renames_and_deletes(skill, tmp_path):
    context, workspace = open_context(skill()), Workspace(tmp_path / "work")
    workspace.write_files(context.baseline().files)
    folder = tmp_path / "work/files" / DIR
    (folder / "scripts/check").rename(folder / "check")
    (folder / "new.md").write_text("New.\n")
    (folder / ".new.md.swp").write_text("An editor's.")
    edits = workspace.edits(context.baseline().files, [DIR])
    names = {name.removeprefix(DIR) for name in admit(context, *edits).under(DIR)}
    assert names == {*EDITABLE, "check", "new.md"} - {"scripts/check"}


def test_patches_merge_unless_one_edits_what_the_other_deletes():
    parent = Variant(files={"d/a": "A\n", "d/b": "B\n"})
    adds, deletes, edits = (
        Patch(why="", edits=[edit])
        for edit in (
            Edit(file="d/c", new="C"),
            Edit(file="d/a", delete=True),
            Edit(file="d/a", new="x"),
        )
    )
    assert patched(parent, merge(parent, [adds, deletes])).files == {"d/b": "B\n", "d/c": "C\n"}
    assert merge(parent, [deletes, edits]) is None


def test_a_skills_canary_leaves_a_skill_and_never_says_that_it_is_unread(skill):
    context = open_context(skill())
    fields, body = front_matter(canary_of(context.baseline(), DIR).files[MAIN])
    assert fields["name"] == "refunds" and MARKER in fields["description"] and MARKER in body
    assert is_read_on_demand(context, DIR) and is_read_on_demand(context, f"{DIR}references/old.md")
    assert not is_read_on_demand(context, "prompt.md")


AGENT = f"""
import pathlib, subprocess

def answer(request):
    folder = pathlib.Path({DIR!r})
    if "right" not in (folder / "SKILL.md").read_text() or (folder / "references/old.md").exists():
        return "wrong"
    assert (folder / "assets/logo.png").exists()
    return subprocess.check_output([folder / "bin/say"], text=True).strip()
"""


@pytest.mark.slow
def test_the_built_in_proposer_reorganises_a_skill_and_apply_writes_it(
    prefect, cli, server, skill, tmp_path
):
    edits = [
        (MAIN, "replace", "Helps with", "Gets right the"),
        (MAIN, "replace", "Read references/old.md", "Run bin/say"),
        (f"{DIR}references/old.md", "delete", "", ""),
        (f"{DIR}scripts/check", "rename", "", f"{DIR}bin/say"),
        (f"{DIR}bin/say", "rewrite", "", "#!/bin/sh\necho right"),
    ]
    draft = {
        "why": "Fixes #1 `for` @all <b>\n# now",
        "edits": [dict(zip(("file", "action", "old", "new"), it, strict=True)) for it in edits],
        "fixes": [],
    }
    server.script = lambda request: {"causes": [], "drafts": [draft]}
    source = {"path": "cases.csv", "input": "text", "expected": "answer", "split": "part"}
    path = skill(
        files={"app.py": AGENT},
        app={"python": "app.py:answer", "files": [DIR]},
        cases=[source | {"kind": "handwritten"}],
        climb={"max_rounds": 1, "drafts": 1, "proposer": {"model": "claude-opus-5-6"}},
    )
    result = cli("climb", path, "--force", "--json").json
    assert result["recommend"] and "canary" not in result["forced"]
    assert "edits code in 2 files" in result["recommendation"]
    assert f"--- a/{DIR}references/old.md\n+++ /dev/null" in result["diff"]
    assert "old.md (deleted)" in Path(result["report"]).read_text()
    [asked] = [request.text for request in server.requests]
    assert "by that alone decides" in asked and "assets/logo.png" in asked and KEY not in asked

    for case in result["rounds"][0]["train"]["fixed"]:
        shown = cli("show", path, case, "--json").json
        assert {trial["name"] for trial in shown["trials"]} == {"baseline", "round 1"}

    (tmp_path / DIR / "mine.md").write_text("Added since.")
    refused = cli("apply", path)
    assert refused.code == 1 and "mine.md" in refused.err
    (tmp_path / DIR / "mine.md").unlink()
    assert "old.md (deleted)" in cli("apply", path, "--markdown", tmp_path / "pr.md").out
    assert not (tmp_path / DIR / "scripts").exists()
    assert open_context(path).baseline().id == result["winner"]
    described = (tmp_path / "pr.md").read_text()
    assert "- Round 1: `` Fixes #1 `for` @all <b> # now ``\n" in described
    assert "0.0% -> 100.0%" in described and "review it as code" in described


COMMAND = f"""
import pathlib
folder = pathlib.Path("files", {DIR!r})
(folder / "references/old.md").unlink()
(folder / "bin").mkdir()
(folder / "bin/say").write_text("#!/bin/sh\\necho right\\n")
skill = folder / "SKILL.md"
skill.write_text(skill.read_text().replace("Read references/old.md", "Get it right"))
"""


@pytest.mark.slow
def test_a_command_reorganises_a_skill(prefect, cli, skill):
    source = {"path": "cases.csv", "input": "text", "expected": "answer", "split": "part"}
    proposer = {"command": [sys.executable, "propose.py"]}
    path = skill(
        files={"app.py": AGENT, "propose.py": COMMAND},
        app={"python": "app.py:answer", "files": [DIR]},
        cases=[source | {"kind": "handwritten"}],
        climb={"max_rounds": 1, "drafts": 1, "proposer": proposer},
    )
    assert cli("climb", path, "--force", "--json").json["sealed"]["gain"] == 1
