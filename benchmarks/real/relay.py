"""Passes a proposer's requests through files, so that any strong model can answer them.

Each request appears as NAME.request.md, and its answer is awaited in NAME.reply.md. A request is
named after its text, so a search that is started again finds the replies that it has had.
"""

import json
import time
from pathlib import Path

from evalclimb.ground.base.frozen import fingerprint


def relay(folder: Path, request: str, schema: object = None) -> str:
    if schema:
        request += f"\n\nReply with JSON alone, which fits this schema:\n{json.dumps(schema)}"
    folder.mkdir(parents=True, exist_ok=True)
    name = fingerprint(request)[:8]
    (folder / f"{name}.request.md").write_text(f"{request}\n", encoding="utf-8")
    reply = folder / f"{name}.reply.md"
    print(f"Waiting for {reply}", flush=True)
    while not (reply.exists() and reply.stat().st_size):
        time.sleep(0.5)
    return reply.read_text(encoding="utf-8")
