"""Scripted judges, and a way to reach the plain core without a flow."""

import asyncio
import re

from evalclimb.api.runtime import open_context
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.models.session import open_models
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.validation.validate import validate_graders
from evalclimb.tasks.runs import start_run
from tests.evals import number_in, parity

JUDGE = "claude-sonnet-5-6"
CORRECT = "The reply answers the question correctly."


def rubric(*criteria, **keys):
    return {"type": "rubric", "model": JUDGE, "criteria": list(criteria or [CORRECT]), **keys}


def part(request, tag):
    return re.search(rf"<({tag}(?:-\w+)?)>(.*?)</\1>", request.user, re.DOTALL)[2]


def vote(*verdicts, evidence=""):
    return {
        f"c{number}": {"evidence": evidence, "verdict": "yes" if met else "no"}
        for number, met in enumerate(verdicts, 1)
    }


def is_right(request, tag="answer"):
    return part(request, tag).startswith(parity(number_in(part(request, "input"))))


def judging(decide, app=lambda request: parity(number_in(request.user))):
    """A script in which `decide` gives the judge's verdict, or else its whole reply."""

    def script(request):
        if request.model != JUDGE:
            return app(request)
        reply = decide(request)
        return vote(reply) if isinstance(reply, bool) else reply

    return script


def judge_calls(server):
    return [request for request in server.requests if request.model == JUDGE]


def grade(path, answer, case=None, **output):
    async def work():
        context = open_context(path)
        async with open_models(context.for_run("test")) as models:
            asked = Case(**{"id": "c", "input": "Is 3 odd?"} | (case or {}))
            return await Panel(context, models).grade(asked, Output(answer=answer, **output))

    return asyncio.run(work())


def built(path):
    context = open_context(path)
    build_case_set(Sources(context.eval_file, context.history))
    return context


def started(path):
    return start_run(built(path), "validate").context


def validated(path, context=None, **options):
    context = context or started(path)
    return asyncio.run(
        validate_graders(context, list(LoadedRun(context, context.run).cases.values()), **options)
    )
