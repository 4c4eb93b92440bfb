import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.stages.climb.apply import rewrites
from evalclimb.stages.climb.rewrites import git_patch, write
from tests.climb.shop import rows, write_climb

REST = "cases: [{path: cases.csv}]\n"
BLOCK = "# Ours é\nname: x\napp:\n    model: big   # for now\n    system: my prompt.md\n" + REST


def context_in(folder, spec=BLOCK, prompt=b"One.\n"):
    folder.mkdir(exist_ok=True)
    (folder / "eval.yaml").write_bytes(spec.encode())
    (folder / "my prompt.md").write_bytes(prompt)
    return open_context(folder)


def winner(context, text=None, **settings):
    files = {"files": {"my prompt.md": text}} if text else {}
    return context.baseline().model_copy(update=files | settings)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"One.\nTwo.", b"One.\nNew \xc3\xa9.\nTwo."),
        (b"\xef\xbb\xbfOne.\r\nTwo.", b"\xef\xbb\xbfOne.\r\nNew \xc3\xa9.\r\nTwo."),
        (b"One.\rTwo.", b"One.\rNew \xc3\xa9.\rTwo."),
    ],
)
def test_a_file_keeps_its_line_ends_and_byte_order_mark(tmp_path, before, after):
    context = context_in(tmp_path, prompt=before)
    best = winner(context, "One.\nNew é.\nTwo.")
    write(rewrites(context, best))
    assert (tmp_path / "my prompt.md").read_bytes() == after
    assert open_context(tmp_path).baseline() == best


def test_mixed_line_ends_a_link_and_a_mode_survive(tmp_path):
    context = context_in(tmp_path, prompt=b"a\r\nb\nc\r\n")
    link, real = tmp_path / "my prompt.md", tmp_path / "real.md"
    link.rename(real)
    link.symlink_to(real)
    real.chmod(0o640)
    write(rewrites(context, winner(context, "a\nb\nc\nd\n")))
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.read_bytes() == b"a\r\nb\nc\r\nd\r\n"
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (BLOCK, BLOCK.replace("model: big", "effort: low\n    model: local:a/b")),
        (
            "\ufeff" + BLOCK.replace("\n", "\r\n"),
            "\ufeff"
            + BLOCK.replace("model: big", "effort: low\n    model: local:a/b").replace(
                "\n", "\r\n"
            ),
        ),
        (
            "name: x\napp: {model: 'big', effort: max}  # flow\n" + REST,
            'name: x\napp: {model: "local:a/b", effort: low}  # flow\n' + REST,
        ),
        (
            '{"name":"x", "app": {"model": "big"}, "cases":[{"path":"c"}]}',
            '{"name":"x", "app": {"effort": "low", "model": "local:a/b"}, "cases":[{"path":"c"}]}',
        ),
    ],
)
def test_model_and_effort_change_and_no_other_character_of_the_eval_file(tmp_path, before, after):
    context = context_in(tmp_path, before)
    write(rewrites(context, winner(context, model="local:a/b", effort="low")))
    assert (tmp_path / "eval.yaml").read_bytes().decode() == after


def test_a_winner_at_the_default_effort_unsets_it(tmp_path):
    context = context_in(tmp_path, "name: x\napp:\n  model: big\n  effort: max\n" + REST)
    write(rewrites(context, winner(context, effort=None)))
    assert EvalFile.load(tmp_path).spec.app.effort is None


def test_a_model_name_that_another_key_shares_is_not_changed(tmp_path):
    spec = "name: x\napp: &m {model: big}\nclimb: {proposer: *m}\n" + REST
    context = context_in(tmp_path, spec)
    with pytest.raises(InputError, match="anchors"):
        rewrites(context, winner(context, model="small"))


@pytest.mark.skipif(not shutil.which("git"), reason="git is not on PATH")
@pytest.mark.parametrize("where", [".", "evals"])
def test_git_apply_gives_the_same_bytes_as_writing(tmp_path, where):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    context = context_in(tmp_path / "evals", prompt=b"\xef\xbb\xbfOne.\x0c\r\nTwo.")
    changes = rewrites(context, winner(context, "One.\x0c\nTwo.\nThree.\n", model="small"))
    patch = git_patch(changes).encode()
    subprocess.run(["git", "apply"], input=patch, cwd=tmp_path / where, check=True)
    assert len(changes) == 2
    assert [c.path.read_bytes().decode() for c in changes] == [c.after for c in changes]


def test_an_apply_that_is_stopped_between_two_files_changes_neither(
    prefect, cli, server, write_eval, monkeypatch
):
    proposer = """
from evalclimb import Edit, Patch

def propose(brief):
    return Patch(why="", edits=[Edit(file=name, old="", new="More.") for name in brief.files])
"""
    path = write_eval(
        rows(2, 2, 2),
        files={"proposer.py": proposer, "rules.md": "Rules.\n"},
        app={"model": "claude-haiku-5-5", "system": "prompt.md", "files": ["rules.md"]},
        climb={"max_rounds": 1, "drafts": 1, "proposer": {"python": "proposer.py:propose"}},
    )
    server.script = lambda request: "right" if "More." in request.system else "wrong"
    cli("climb", path, "--force")

    def files():
        return {it.name: it.is_file() and it.read_text() for it in path.parent.iterdir()}

    before, replace = files(), Path.replace

    def stop_at_the_second(draft, target):
        if target.name == "rules.md" and "More." in draft.read_text():
            if isinstance(fault, OSError):
                raise fault
            signal.raise_signal(fault)
        return replace(draft, target)

    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # the tests must go on
    with monkeypatch.context() as patched:
        patched.setattr(Path, "replace", stop_at_the_second)
        for fault in (signal.SIGINT, signal.SIGTERM, PermissionError(13, "Denied")):
            stopped = cli("apply", path, "--force")
            assert (stopped.code, files()) == (2 if isinstance(fault, OSError) else 130, before)
    signal.signal(signal.SIGTERM, handler)

    assert len(cli("apply", path, "--force", "--json").json["files"]) == 2


KILLED_APPLY = """
import os, signal, sys
from pathlib import Path
from evalclimb import Eval

def replace_and_die(draft, target, replace=Path.replace):
    if target.name != "prompt.md" or sys.argv[2] == "after":
        replace(draft, target)
    if target.name == "prompt.md":
        os.kill(os.getpid(), signal.SIGKILL)

Path.replace = replace_and_die
Eval(sys.argv[1]).apply(force=True)
"""


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.slow
def test_an_apply_clears_up_after_one_that_was_killed(prefect, cli, server, write_eval, moment):
    path = write_climb(write_eval, ["More."], climb={"max_rounds": 1, "drafts": 1})
    server.script = lambda request: "right" if "More." in request.system else "wrong"
    cli("climb", path, "--force")
    before = set(path.parent.iterdir())

    killed = subprocess.run([sys.executable, "-c", KILLED_APPLY, path, moment], check=False)

    assert killed.returncode == -signal.SIGKILL and set(path.parent.iterdir()) > before
    assert cli("apply", path, "--force").code == 0
    assert set(path.parent.iterdir()) == before
    assert "More." in path.with_name("prompt.md").read_text()
