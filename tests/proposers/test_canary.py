import pytest
from prefect import flow

from evalclimb.api.runtime import open_context, run_flow
from evalclimb.ground.base.variant import Variant
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.climb.canary import MARKER, canary_of
from evalclimb.tasks.canary import prove_edits_reach
from evalclimb.tasks.runs import start_run
from tests.evals import table

APP = '''"""An app."""
from __future__ import annotations

def answer(request):
    return 'yes' if 'brief' in %s else 'no'
'''
READS = "open('prompt.md').read()"


@pytest.mark.parametrize(
    ("reads", "editable", "refusal", "warning"),
    [
        (READS, ["prompt.md", "app.py", "unused.py"], None, "Edits to unused.py do not seem"),
        ("'a copy of its own'", ["prompt.md"], "Edits to prompt.md do not seem", ""),
        (
            f"{READS}.split('Answer')[1]",
            ["prompt.md"],
            None,
            "cannot show whether the app reads prompt.md",
        ),
    ],
    ids=["each file apart", "no file", "a crash is no proof"],
)
def test_the_canary_tells_which_edits_reach_the_app(
    prefect, write_eval, monkeypatch, reads, editable, refusal, warning
):
    files = {"app.py": APP % reads, "unused.py": "LIMIT = 3\n"}
    path = write_eval(files=files, app={"python": "app.py:answer", "files": editable})
    context, warned = open_context(path), []
    monkeypatch.setattr("evalclimb.tasks.canary.log.warning", lambda m, *a: warned.append(m % a))
    build_case_set(Sources(context.eval_file, context.history))

    @flow
    async def canary(context):
        return await prove_edits_reach(start_run(context, "climb"))

    problem = run_flow(canary, context)
    assert refusal in problem if refusal else problem is None
    assert len(warned) == bool(warning) and warning in "".join(warned)
    assert ("app_crash" in set(table(path, "trials").outcome)) == ("split" in reads)


@pytest.mark.parametrize(
    ("name", "text", "is_safe"),
    [
        ("config.json", '{"queue": "sales", "prompt": "Route the ticket to a queue."}', True),
        ("config.yaml", "queue: sales\nprompt: Route the ticket to a queue.\n", True),
        ("words.json", '{"queue": "sales"}', False),
        ("rules.csv", "queue,word\nsales,tax\n", False),
        ("main.go", "package main\n", False),
    ],
)
def test_a_canary_keeps_the_shape_of_data_or_is_not_tried(name, text, is_safe):
    canary = canary_of(Variant(files={name: text}), name)
    assert (canary is not None) == is_safe
    assert not canary or ('"queue": "sales"' in canary.files[name] and MARKER in canary.files[name])
