"""Serves SmolLM3-3B to every search on this machine, so that they share one copy in memory.

python -m benchmarks.real.model_server [FILE]

Decoding is greedy, so a reply is kept in FILE and given again for the same request. That saves the
machine's time alone: a search is charged for every call that it makes.
"""

import json
import shelve
import sys
from pathlib import Path

import aiohttp
from aiohttp import web

from benchmarks.real.tasks import MODEL
from evalclimb.engine.models.local import model
from evalclimb.engine.models.local.convert import converted
from evalclimb.engine.models.model import Prompt, Reply
from evalclimb.ground.base.frozen import fingerprint

PORT = 8741


class ServedModel:
    async def complete(self, prompt: Prompt) -> Reply:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(), raise_for_status=True) as http,
            http.post(f"http://127.0.0.1:{PORT}", data=prompt.model_dump_json()) as reply,
        ):
            return Reply.model_validate_json(await reply.read())


def connect() -> None:
    """Makes this process ask the server, wherever it would have loaded SmolLM3-3B."""
    served, load = converted(MODEL, Path()), model._load
    model._load = lambda folder: ServedModel() if folder == served else load(folder)  # type: ignore[assignment]


def main(file: str = "build/benchmarks/replies") -> None:
    from benchmarks.real import torch_engine

    torch_engine.install()
    local = model.open_local(MODEL, Path())
    Path(file).parent.mkdir(parents=True, exist_ok=True)

    async def complete(request: web.Request) -> web.Response:
        prompt = Prompt.model_validate_json(await request.read())
        key = fingerprint(json.loads(prompt.model_dump_json(exclude_defaults=True)))
        if key not in replies:
            replies[key] = (await local.complete(prompt)).model_dump_json()
        return web.Response(text=replies[key])

    app = web.Application()
    app.router.add_post("/", complete)
    with shelve.open(file) as replies:
        web.run_app(app, host="127.0.0.1", port=PORT, backlog=1024)


if __name__ == "__main__":
    main(*sys.argv[1:])
