import asyncio
import json

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.engine.models.model import Reply
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.stages.cases.codebase import read_code
from evalclimb.stages.cases.redaction.redactor import Redactor
from evalclimb.stages.cases.synthetic import Author, Gap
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


class Scripted:
    def __init__(self, **reply):
        self.reply = reply

    async def complete(self, prompt):
        self.system = prompt.system
        return Reply(text=json.dumps(self.reply))


def test_the_author_sees_whole_examples_and_data_and_is_held_to_them():
    fixtures = {"orders.json": json.dumps({f"A{n}": {"note": "x" * 80} for n in range(100, 999)})}
    long = f"{'I have been waiting. ' * 40}Cancel A100."
    answers = ["A100 cancelled", "A101 cancelled", "no change", "no change"]
    anchors = [
        Case(id=answer, input=long, expected=answer, fixtures=fixtures) for answer in answers
    ]
    written = {
        "Stop A998 by the 10th, it cost 1500": "A998 cancelled",
        "Money back for a102, please": "A102 refunded",
        "Stop Z777": "no change",
        "Stop my order": "A099 cancelled",
        "Stop A103": "I have cancelled it for you",
    }
    model = Scripted(
        cases=[{"input": text, "expected": answer} for text, answer in written.items()]
    )
    author = Author(model, {"shop.py": "status = 'refunded'"}, anchors)
    cases = asyncio.run(author.write(Gap(situation="s", app_should_decline=False), 5))
    assert [(case.input, case.fixtures) for case in cases] == [
        (text, fixtures) for text in list(written)[:2]
    ]
    assert long in model.system
    data = json.loads(model.system.partition("gets a message:\n")[2].partition("\n")[0])
    assert 100 < len(json.loads(data["orders.json"])) < 899  # whole records, as many as fit


def test_at_most_a_quarter_of_the_situations_expect_a_refusal():
    model = Scripted(gaps=[{"situation": s, "app_should_decline": True} for s in "abcd"])
    plan = asyncio.run(Author(model, {}, []).plan(12, []))
    assert sum(count for gap, count in plan if gap.app_should_decline) == 3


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
    cases = {case.input: case for case in latest_cases(open_context(path).history)}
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
