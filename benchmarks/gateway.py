"""The CPU time that the gateway takes for one call: python -m benchmarks.gateway

A scripted model answers in another thread and the app is another process, so neither is counted.
"""

import argparse
import asyncio
import json
import os
import tempfile
import time
from pathlib import Path

from evalclimb.api.runtime import open_context
from evalclimb.engine.apps.choose import open_app
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.session import open_models
from evalclimb.ground.base.case import Case
from tests.scripted import ScriptedServer

CALLS = 20
APP = """
import http.client, json, os, urllib.parse
def answer(request):
    calls, size, stream = json.loads(request["input"])
    address = urllib.parse.urlsplit(os.environ["ANTHROPIC_BASE_URL"])
    connection = http.client.HTTPConnection(address.netloc)
    headers = {"x-api-key": os.environ["ANTHROPIC_API_KEY"], "anthropic-version": "2023-06-01"}
    for number in range(calls):
        body = {"model": "claude-haiku-5-5", "max_tokens": 1024, "stream": stream}
        body["system"] = "Be kind. " * (size // 9)
        body["messages"] = [{"role": "user", "content": "Hello. " * (1 + number)}]
        connection.request("POST", address.path + "/v1/messages", json.dumps(body), headers)
        connection.getresponse().read()
    return "done"
"""


async def cpu_ms_per_trial(path: Path, trials: int, calls: int, size: int, stream: bool) -> float:
    context = open_context(path).for_run("benchmark")
    case = Case(id="case", input=json.dumps([calls, size, stream]))
    async with open_models(context) as models, open_app(context, models) as app:
        await app.answer(case, context.baseline(), Meter())
        started = time.thread_time()
        for _ in range(trials):
            await app.answer(case, context.baseline(), meter := Meter())
            assert meter.tally.calls == max(1, calls)
        return 1000 * (time.thread_time() - started) / trials


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=50)
    trials = parser.parse_args().trials
    with ScriptedServer() as server, tempfile.TemporaryDirectory() as folder:
        os.environ.update(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="a-dummy-key")
        path = Path(folder, "eval.yaml")
        path.write_text("name: gateway\napp: {python: app.py:answer}\ncases: [{path: cases.csv}]")
        path.with_name("app.py").write_text(APP)
        path.with_name("cases.csv").write_text("input\nHello")
        idle_ms = asyncio.run(cpu_ms_per_trial(path, trials, 0, 0, False))
        for size, stream in ((1000, False), (1000, True), (50_000, True)):
            busy_ms = asyncio.run(cpu_ms_per_trial(path, trials, CALLS, size, stream))
            kind = "streamed" if stream else "whole"
            print(f"{size // 1000} KB, {kind}: {(busy_ms - idle_ms) / CALLS:.2f} ms a call")


if __name__ == "__main__":
    main()
