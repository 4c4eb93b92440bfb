import subprocess
import sys

import pytest

from evalclimb.project import Project

GOOD = """\
name: 007
app:
  model: claude-haiku-5-5
  labels: [No, 1.10, true, 2026-01-01]
cases:
  - path: cases.csv
graders:
  - type: exact
repeats: 3
"""


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("repeats: 3", "repeats: three", ["repeats", "'three'", "integer"]),
        ("repeats: 3", "repeats: 0", ["repeats", "'0'", "greater than or equal to 1"]),
        ("repeats: 3", "repeat: 3", ["repeat", "Did you mean `repeats`?"]),
        ("repeats: 3", "min_gain: 0.1", ["min_gain", "indentation"]),
        ("repeats: 3", "budget_usd: .nan", ["budget_usd", "'.nan'"]),
        ("repeats: 3", "climb: {objective: speed}", ["climb.objective", "'speed'", "'latency'"]),
        ("repeats: 3", "repeats: 3\nrepeats: 4", ["duplicate key", "line 10"]),
        ("type: exact", "type: exakt", ["graders[0]", "'exakt'", "'exact'"]),
        ("type: exact", "type: python", ["graders[0].python", "required"]),
        ("type: exact", "{type: python, python: x}", ["graders[0].python", "file.py:function"]),
        ("name: 007\n", "", ["name", "required"]),
        ("  model: claude-haiku-5-5\n", "", ["app", "model, python, command, url, logged"]),
        ("  labels: [", "  command: node app.js\n  labels: [", ["app.command", "a list"]),
        ("  model", "\tmodel", ["not valid YAML", "line 3", "spaces"]),
        (GOOD, "", ["expected keys"]),
        ("repeats: 3", "a: &a [*a]", ["eval.yaml"]),
        ("repeats: 3", "a: !!python/object/apply:os.getcwd []", ["not valid YAML"]),
    ],
)
def test_a_mistake_gives_the_file_the_key_the_value_and_the_remedy(cli, tmp_path, old, new, said):
    (tmp_path / "eval.yaml").write_text(GOOD.replace(old, new))

    done = cli("run", tmp_path / "eval.yaml", "--json")

    assert done.code == done.json["exit_code"] == 2
    for words in ["eval.yaml", *said]:
        assert words in done.json["error"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_stay_as_typed_however_the_file_was_saved(tmp_path, encoding):
    (tmp_path / "eval.yaml").write_bytes(GOOD.replace("\n", "\r\n").encode(encoding))
    spec = Project.load(tmp_path).spec
    assert (spec.name, spec.repeats) == ("007", 3)
    assert spec.app.labels == ("No", "1.10", "true", "2026-01-01")


def test_a_byte_order_mark_and_line_ends_do_not_change_a_variant(write_eval):
    project = Project.load(write_eval())
    before = project.baseline()
    (project.root / "prompt.md").write_bytes(b"\xef\xbb\xbfAnswer briefly.\r\n")
    assert project.baseline().id == before.id


def test_a_misused_flag_is_still_one_json_object(cli):
    done = cli("run", "eval.yaml", "--json", "--no-such-flag")
    assert (done.code, done.json["exit_code"]) == (2, 2)


def test_help_imports_nothing_heavy():
    code = "import sys, evalclimb.cli.main; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    heavy = {"prefect", "anthropic", "pandas", "pyarrow", "numpy", "pydantic"}
    assert "typer" in loaded.stdout.split()
    assert not heavy & set(loaded.stdout.split())
