"""What many calls to one model do together."""

import asyncio
from functools import partial
from typing import Literal

import pytest
from pydantic import BaseModel

from evalclimb.api.runtime import open_context
from evalclimb.engine.models.model import Prompt, Reply
from evalclimb.engine.models.session import open_models
from evalclimb.engine.models.structured import ask
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import BadRequestError, ServiceError
from evalclimb.ground.spec.section import ModelSpec
from tests.scripted import Fail, Say

JUDGE = ModelSpec(model="claude-sonnet-5-6")


@pytest.fixture
def context(server, write_eval):
    return open_context(write_eval()).for_run("r")


def probe(context, spec):
    async def step():
        async with open_models(context) as models:
            await models.probe(spec, "judge")

    asyncio.run(step())


@pytest.fixture
def call_all(context):
    """Makes a call for each text at once, in one step of one run."""

    async def step(texts, system, call, base_url):
        async with open_models(context) as models:
            model = models.get(ModelSpec(model=JUDGE.model, base_url=base_url), "judge")
            turns = [(Message(role="user", text=str(text)),) for text in texts]
            calls = [call(model, Prompt(system=system, messages=turn)) for turn in turns]
            return await asyncio.gather(*calls, return_exceptions=True)

    def run(texts, system="", call=lambda model, prompt: model.complete(prompt), base_url=None):
        return asyncio.run(step(texts, system, call, base_url))

    return run


def test_one_call_warms_the_cache_before_the_rest_fan_out(server, call_all):
    server.script = lambda request: Say("ok", delay_s=0.2)
    replies = call_all(range(12), system="word " * 4800)
    assert [reply.usage.cache_write_tokens > 0 for reply in replies] == [True] + [False] * 11
    assert all(reply.usage.cache_read_tokens > 6000 for reply in replies[1:])
    assert server.most_in_flight > 5


def test_the_try_of_a_model_that_is_told_to_think_leaves_it_the_room(server, context):
    probe(context, JUDGE)
    probe(context, JUDGE.model_copy(update={"effort": "high"}))
    assert [request.body["max_tokens"] for request in server.probes] == [1024, 16_000]


def test_a_refusal_of_every_call_is_fatal_though_the_model_took_its_try(server, context, call_all):
    probe(context, JUDGE)
    server.script = lambda request: Fail(400, message="This model lacks that effort")
    [fatal] = [end for end in call_all(range(8)) if isinstance(end, ServiceError)]
    assert "Every call of the judge is refused" in str(fatal)
    assert "lacks that effort" in str(fatal)


def test_the_refusals_of_single_cases_stop_nothing_even_if_they_come_first_or_alone(
    server, call_all
):
    server.script = lambda request: Fail(400) if request.user != "0" else Say("ok", delay_s=0.2)
    assert {type(end) for end in call_all(range(9))} == {Reply, BadRequestError}
    assert {type(end) for end in call_all(range(1, 9))} == {BadRequestError}


def test_a_server_that_ignores_schemas_is_shown_the_form_and_may_fence_its_json(server, call_all):
    class Verdict(BaseModel):
        why: str | None
        verdict: list[Literal["yes", "no"]]

    server.script = lambda request: '```json\n{"why": null, "verdict": ["Yes"]}\n```'
    [found] = call_all(["hi"], call=partial(ask, shape=Verdict), base_url=server.url)
    assert found.verdict == ["yes"]
    assert server.requests[0].system.endswith('{"why": "..." or null, "verdict": ["yes" or "no"]}')


def test_long_text_at_the_end_of_an_array_item_arrives_whole(server, call_all):
    class Edit(BaseModel, extra="forbid"):
        new: str

    class Patch(BaseModel):
        edits: list[Edit]

    server.script = lambda request: {"edits": [{"new": "x" * 999}]}
    [patch] = call_all(["hi"], call=partial(ask, shape=Patch))
    assert patch.edits[0].new == "x" * 999
