"""What a notebook hands to `Eval.from_values`: frames, numpy values and async functions."""

import asyncio
import json

import numpy as np
import pandas as pd
import pytest

from evalclimb import Eval
from tests.apps.conftest import attempts
from tests.graders.doubles import grade

GAP = pd.DataFrame({"input": ["a", "b", "c"], "expected": [1, 2, None]})


@pytest.fixture
def made(tmp_path):
    def make(app=str, cases=({"input": "a"},), graders=("exact",)):
        return Eval.from_values(
            "cells", app=app, cases=cases, graders=graders, folder=tmp_path
        ).path

    return make


@pytest.mark.parametrize(
    ("cases", "expected"),
    [
        (GAP, "[1, 2, null]"),
        (GAP.to_dict("records"), "[1, 2, null]"),
        (GAP.assign(expected=[1, 2.5, None]), "[1.0, 2.5, null]"),
        (GAP.assign(expected=[1.0, 2.0, 3.0]), "[1.0, 2.0, 3.0]"),
        ([{"input": "a", "expected": np.int64(1)}], "[1]"),
    ],
)
def test_integers_stay_integers_beside_a_gap(made, cases, expected):
    lines = made(cases=cases).with_name("cases.jsonl").read_text().splitlines()
    assert json.dumps([json.loads(line)["expected"] for line in lines]) == expected


@pytest.mark.parametrize(
    ("value", "result"),
    [
        (np.array([1])[0] == 1, (True, None)),
        (np.float32(0.5), (False, 0.5)),
        ({"passed": np.False_, "score": np.int64(0)}, (False, 0)),
    ],
)
def test_a_grader_may_return_numpy_values(made, value, result):
    [graded] = grade(made(graders=[lambda trial: value]), "ok")
    assert (graded.passed, graded.score) == result


def test_an_async_apps_client_works_in_a_second_run(made, server):
    openai = pytest.importorskip("openai", reason="needs the openai extra")
    client = openai.AsyncOpenAI(base_url=f"{server.url}/v1", api_key="dummy", max_retries=0)
    loops = set()

    async def app(request):
        loops.add(asyncio.get_running_loop())
        if request["input"] == "exit":
            raise SystemExit
        messages = [{"role": "user", "content": request["input"]}]
        reply = await client.chat.completions.create(model="house", messages=messages)
        return reply.choices[0].message.content

    path = made(app)
    outcomes = [attempts(path, text)[0].outcome for text in ("one", "exit", "two")]
    assert (outcomes, len(loops)) == (["answered", "app_crash", "answered"], 1)
