import asyncio

import pytest

import evalclimb
from tests.evals import number_in, right
from tests.manual.pages import ROOT, blocks
from tests.scripted import Fail


def test_the_python_examples_run_even_inside_a_notebooks_loop(
    prefect, server, write_eval, monkeypatch
):
    path = write_eval()
    outage = Fail(500, {"x-should-retry": "false"})
    server.script = lambda request: right(request) if number_in(request.user) % 20 else outage
    monkeypatch.chdir(path.parent)
    names = {}

    async def cell():
        for page in ("python.md", "store.md"):
            exec(blocks(ROOT / "docs/reference" / page, "python")[0], names)

    asyncio.run(cell())

    result = names["result"]
    frame = result.frame()
    assert (len(frame), frame.passed.count()) == (result.attempted, result.scored)
    assert frame.passed.mean() == result.score == 1
    assert result.scored < result.attempted
    assert len(names["support"].cases()) == 40
    assert names["support"].trials().equals(frame)


def test_bad_input_raises_the_exported_error(tmp_path):
    with pytest.raises(evalclimb.EvalclimbError) as raised:
        evalclimb.Eval(tmp_path / "missing.yaml")
    assert raised.value.exit_code == 2


def test_the_public_surface_is_what_was_promised():
    assert evalclimb.__all__ == ["Brief", "Edit", "Eval", "EvalclimbError", "Patch"]
    assert all(getattr(evalclimb, name) for name in evalclimb.__all__)
