import asyncio
import subprocess
import sys
import time

import psutil
import pytest

from evalclimb.errors import ServiceError
from evalclimb.models.claude import open_client
from evalclimb.project import Project
from tests.apps.conftest import attempts
from tests.scripted import HANG


def sdk_processes(parent):
    children = [child for child in parent.children() if child.status() != psutil.STATUS_ZOMBIE]
    return [child for child in children if "evalclimb.models.sdk" in child.cmdline()]


def body(text):
    return {"model": "m", "max_tokens": 5, "messages": [{"role": "user", "content": text}]}


def with_client(eval_file, work):
    async def session():
        project = Project.load(eval_file)
        client = open_client(project.spec.app.model_spec, project)
        try:
            return await asyncio.wait_for(work(client), 30)
        finally:
            await client.aclose()

    return asyncio.run(session())


async def until(condition):
    while not condition():
        await asyncio.sleep(0.01)


def test_large_calls_in_both_directions_each_get_their_own_answer(server, write_eval):
    server.script = lambda request: request.user
    texts = [letter * 2_000_000 for letter in "aé文👍"]

    answers = with_client(write_eval(), lambda c: asyncio.gather(*(c.call(body(t)) for t in texts)))

    assert [answer.message.text for answer in answers] == texts


def test_a_cancelled_call_hangs_up_and_the_client_goes_on(server, write_eval):
    server.script = lambda request: HANG if request.user == "first" else "ok"

    async def work(client):
        call = asyncio.create_task(client.call(body("first")))
        await until(lambda: server.in_flight)
        call.cancel()
        await until(lambda: not server.in_flight)
        return await client.call(body("second"))

    assert with_client(write_eval(), work).message.text == "ok"


def test_its_death_stops_the_step_and_the_next_step_starts_another(server, write_eval):
    def die(request):
        [process] = sdk_processes(psutil.Process())
        process.kill()
        return HANG

    server.script = die
    with pytest.raises(ServiceError, match="add --resume"):
        attempts(write_eval())

    server.script = lambda request: "ok"
    started = time.perf_counter()
    [trial] = attempts(write_eval())
    assert trial.answer == "ok"
    assert trial.latency_s < (time.perf_counter() - started) / 2  # its start is not the app's time


def test_it_does_not_outlive_a_killed_command():
    code = "from evalclimb.models.sdk.client import *; start_process(); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with psutil.Popen([sys.executable, "-c", code], **pipes) as command:
        command.stdout.readline()
        [process] = sdk_processes(command)
        command.kill()

    deadline = time.monotonic() + 60
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.05)
