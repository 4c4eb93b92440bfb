import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.graders.specs import panel_fingerprint
from evalclimb.ground.spec.evalfile import EvalFile
from tests.graders.doubles import grade

MINE = {"type": "python", "python": "mine.py:grade"}


@pytest.mark.parametrize(
    ("returned", "passed", "score"),
    [
        ("True", True, None),
        ("0.75", False, 0.75),
        ("1", True, 1),
        ("0", False, 0),
        ("{'passed': True, 'score': 0.75, 'reason': 'close'}", True, 0.75),
        ("{'score': 0.5}", False, 0.5),
        ("{'passed': False}", False, None),
        ("float('nan')", None, None),
        ("1.01", None, None),
        ("-1", None, None),
        ("'0.75'", None, None),
        ("None", None, None),
        ("{'passed': True, 'score': 7}", None, None),
        ("{'passed': None, 'score': 1}", None, None),
        ("{'score': True}", None, None),
    ],
)
def test_a_grader_returns_a_verdict_or_a_score_from_0_to_1(write_eval, returned, passed, score):
    files = {"mine.py": f"def grade(trial):\n    return {returned}\n"}

    (verdict,) = grade(write_eval(files=files, graders=[MINE]), "yes")

    assert (verdict.passed, verdict.score) == (passed, score)
    assert ("a number from 0 to 1" in verdict.reason) == (passed is None)


def test_a_request_that_a_graders_own_model_rejects_is_that_graders_error(write_eval):
    code = "class APIStatusError(Exception):\n    status_code = 400\n"
    files = {"mine.py": f"{code}def grade(trial):\n    raise APIStatusError('too long')\n"}
    path = write_eval(files=files, graders=[{"type": "exact"}, MINE | {"required": False}])

    exact, mine = grade(path, "yes", {"expected": "yes"})

    assert (exact.passed, mine.passed, "too long" in mine.reason) == (True, None, True)


def test_a_grader_is_given_the_cases_metadata(write_eval):
    files = {"mine.py": "def grade(trial):\n    return trial['metadata']['credit']\n"}

    (verdict,) = grade(write_eval(files=files, graders=[MINE]), "", {"metadata": {"credit": 0.5}})

    assert verdict.score == 0.5


def command(*words):
    return {"type": "command", "command": words}


LOAD = "import importlib.util as u\nu.spec_from_file_location('h', "


@pytest.mark.parametrize(
    ("grader", "files", "helper"),
    [
        (MINE, {"mine.py": "import json, helper"}, "helper.py"),
        (MINE, {"mine.py": "def grade(t):\n    from a.b import c"}, "a/b/c.py"),
        (MINE, {"mine.py": "import a.b", "a/b.py": ""}, "a/__init__.py"),
        (MINE, {"mine.py": "import a.b", "a/b.py": "from .c import d"}, "a/c.py"),
        (MINE, {"mine.py": "import a.b.c", "a/b/c.py": "from .. import d"}, "a/d.py"),
        (MINE, {"mine.py": "import sys\nsys.path.append(f / 'x' / 'y')\nimport h"}, "x/y/h.py"),
        (MINE, {"mine.py": "importlib.import_module('a.h')"}, "a/h.py"),
        (MINE, {"mine.py": "__import__(f'checks.{name}')"}, "checks/h.py"),
        (MINE, {"mine.py": LOAD + "here / 'a' / 'h.py')"}, "a/h.py"),
        (MINE, {"mine.py": "exec(open('h.py').read(), open('prompt.md'))"}, "h.py"),
        (MINE, {"mine.py": "open('data/synonyms.json')"}, "data/synonyms.json"),
        (MINE | {"files": "rules"}, {"mine.py": ""}, "rules/1.bin"),
        (command("python", "g/main.py"), {"g/main.py": "import h"}, "g/h.py"),
        (command("python", "-m", "g.main"), {"g/main.py": "import g.h"}, "g/h.py"),
        (command("python", "-c", "import h; h.main()"), {}, "h.py"),
        (command("sh", "-c", "python g.py | cat"), {"g.py": "import h"}, "h.py"),
        (command("sh", "g.sh"), {"g.sh": '# unlike app.py\n. "$(dirname "$0")/h.sh"'}, "h.sh"),
        (command("node", "g.js"), {"g.js": "const h = require('./lib')"}, "lib/index.js"),
        (command("node", "g/g.mjs"), {"g/g.mjs": 'import {h} from "../h.mjs"'}, "h.mjs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_fingerprint_follows_a_graders_helpers_and_nothing_else(
    write_eval, grader, files, helper
):
    def fingerprint(edited=()):
        texts = {name: f"x = {int(name in edited)}\n" for name in (helper, *others)}
        path = write_eval(files=files | texts, graders=[grader])
        return panel_fingerprint(EvalFile.load(path), open_context(path).snapshot)

    others = ("app.py", "prompt.md", "notes.md", "other/h.py")

    assert fingerprint() == fingerprint(others) != fingerprint([helper])


@pytest.mark.slow
def test_runs_on_either_side_of_a_helpers_change_are_not_compared(prefect, cli, server, write_eval):
    def run(verdict):
        code = "from helper import VERDICT\ndef grade(trial):\n    return VERDICT\n"
        files = {"mine.py": code, "helper.py": f"VERDICT = {verdict}\n"}
        path = write_eval([{"text": "Hi", "answer": "", "part": "train"}], files, graders=[MINE])
        assert cli("run", path, "--json").json["score"] == verdict
        return path

    server.script = lambda request: "Hello"
    run(0.75)

    refused = cli("compare", run(0.25))

    assert refused.code == 2 and "regrade" in refused.err
