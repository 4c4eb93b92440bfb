import json

import pytest

from evalclimb.cases.codebase import read_code
from evalclimb.cases.redact import Redactor
from evalclimb.cases.stored import load_cases
from evalclimb.errors import InputError
from evalclimb.project import Project
from tests.scripted import Fail, Say

KEY = "sk-ant-" + "a1B2" * 8


def test_the_model_reads_no_ignored_file_secret_or_case(tmp_path):
    files = {
        "app/main.py": f"KEY = '{KEY}'",
        "app/.gitignore": "scratch*\n!scratch_kept.py",
        "app/scratch.py": "x",
        "app/scratch_kept.py": "kept",
        "app/dist/out.js": "x",
        "app/.env": "x",
        "app/server.pem": "x",
        "app/aws_credentials.json": "x",
        "app/logo.png": "\0",
        "app/cases.csv": "x",
        ".gitignore": "dist/",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "app/link.txt").symlink_to(tmp_path / "app/.env")
    code = read_code(tmp_path, ["app"], [tmp_path / "app/cases.csv"], Redactor())
    assert list(code) == ["app/main.py", "app/scratch_kept.py"]
    assert KEY not in code["app/main.py"]
    with pytest.raises(InputError, match="gives no text file"):
        read_code(tmp_path, ["app/.env"], [], Redactor())


def test_gaps_are_filled_once_from_train_anchors_and_reported_apart(
    prefect, server, cli, write_eval
):
    failures = [Fail(529)]

    def author(request):
        if "gaps" in request.schema["properties"]:
            return {
                "gaps": [
                    {"situation": s, "app_should_decline": False} for s in ("zero", "cut", "x")
                ]
            }
        if "zero" in request.user:
            cases = [("Is zero odd?", "no"), ("is 3 ODD", "yes"), ("Is minus two odd?", "no")]
        elif "cut" in request.user:
            return Say('{"cases": [', stop_reason="max_tokens")
        elif failures:
            return failures.pop()
        else:
            cases = [("Write my essay", ""), (" ", ""), ("Write my essay!", "")]
        return {"cases": [{"input": text, "expected": answer} for text, answer in cases]}

    server.script = author
    path = write_eval(build={"synthetic": {"model": "claude-haiku-5-5", "code": ".", "count": 9}})
    result = cli("build", path, "--json").json
    assert result["synthetic"] == {
        "model": "claude-haiku-5-5",
        "asked": 9,
        "valid": 5,
        "duplicates": 2,
        "kept": 3,
    }
    cases = {case.input: case for case in load_cases(Project.load(path).store)}
    zero, essay = cases["Is zero odd?"], cases["Write my essay"]
    assert (zero.kind, zero.tags, zero.expected) == ("synthetic", ("model-labelled",), "no")
    assert (essay.expects_refusal, essay.expected) == (True, None)
    assert zero.group == cases["Is minus two odd?"].group != essay.group

    sent = "".join(request.text for request in server.requests)
    assert "Answer briefly." in sent
    for case in cases.values():
        if case.kind != "synthetic":
            assert (json.dumps(case.input)[1:-1] in sent) == (case.split == "train")
    assert len(server.requests) == 5
    assert "written and labelled by claude-haiku-5-5" in cli("build", path).out
    assert len(server.requests) == 5
