"""Five tasks of the skill example under the real Claude Code CLI, before and after one patch.

    unshare --map-root-user --net python -m benchmarks.real.skill OUT

Each trial gets a folder in OUT/trials, whose name tells nothing. The CLI's requests appear there
as 1.request.md, 2.request.md and so on, and any strong model may answer each in N.reply.json:
{"text": "...", "tool_calls": [{"name": "Read", "input": {...}}]}. A reply with no tool call ends
the trial. The scores are written to OUT/result.json.
"""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from evalclimb.api.examples import init
from evalclimb.ground.base.frozen import fingerprint
from tests.scripted import Request, Say, ScriptedServer
from tests.scripted.script import text_of
from tests.skills.money import DESCRIPTION, EDITS
from tests.skills.offline import go_offline

KINDS = ("charges", "credits", "splits", "display", "unrelated")
PATIENCE_S = 3600


def prepare(folder: Path, patched: bool) -> Path:
    """Writes the example with the first task of each kind, and gives its eval file."""
    path, yaml = Path(init(folder, example="coding-skill").eval_file), YAML(typ="safe")
    tasks = yaml.load(folder / "tasks.yaml")
    firsts = [next(task for task in tasks if kind in task["tags"]) for kind in KINDS]
    yaml.dump([task | {"split": "train"} for task in firsts], folder / "tasks.yaml")
    spec = yaml.load(path) | {"repeats": 1, "faults": {"silence_s": PATIENCE_S}}
    limits = ("API", "CLAUDE_STREAM_FIRST_BYTE", "CLAUDE_STREAM_IDLE")
    waits = {f"{name}_TIMEOUT_MS": str(1000 * PATIENCE_S) for name in limits}
    waits["API_FORCE_IDLE_TIMEOUT"] = "0"
    spec["app"] |= {"timeout_s": PATIENCE_S, "env": waits}
    yaml.dump(spec, path)
    edits: list[Any] = EDITS if patched else []
    for edit in edits:
        file = folder / edit["file"]
        if edit.get("delete"):
            file.unlink()
        else:
            old = edit["old"]
            file.write_text(file.read_text().replace(old, edit["new"]) if old else edit["new"])
    return path


def readable(request: Request, turn: int) -> str:
    """Returns the whole of the first request, and of each later one what it adds."""
    messages, parts = request.body["messages"], []
    if turn == 1:
        parts += ["# System prompt", request.system, "# Tools"]
        for tool in request.body["tools"]:
            schema = json.dumps(tool["input_schema"])
            parts += [f"## {tool['name']}", tool.get("description", ""), f"Input: {schema}"]
    else:
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        messages = messages[replies[-1] + 1 :]
    for message in messages:
        content = message["content"]
        for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            kind = "tool result" if block["type"] == "tool_result" else f"{message['role']} message"
            parts += [f"# A {kind}{', an error' * bool(block.get('is_error'))}", text_of([block])]
    return "\n\n".join(parts) + "\n"


async def answer(trials: Path, request: Request) -> Say:
    messages = request.body["messages"]
    task = messages[0]["content"][-1]["text"]
    folder = trials / fingerprint(task, DESCRIPTION in request.text)[:6]
    turn = 1 + sum(message["role"] == "assistant" for message in messages)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{turn}.request.md").write_text(readable(request, turn), encoding="utf-8")
    while True:
        try:
            reply = json.loads((folder / f"{turn}.reply.json").read_text(encoding="utf-8"))
            break
        except (FileNotFoundError, ValueError):
            await asyncio.sleep(0.5)
    said: list[dict[str, Any]] = (
        [{"type": "text", "text": reply["text"]}] if reply.get("text") else []
    )
    calls = [
        {"type": "tool_use", "id": f"toolu_{uuid.uuid4().hex}", **call}
        for call in reply.get("tool_calls") or ()
    ]
    return Say(blocks=said + calls, stop_reason="tool_use" if calls else "end_turn")


def main(out: Path) -> None:
    go_offline()
    with ScriptedServer() as server:
        server.script = lambda request: answer(out / "trials", request)
        runs = {}
        for side in ("before", "after"):
            path = prepare(out / side, patched=side == "after")
            (home := out / f"{side}-home").mkdir()
            kept = {name: os.environ[name] for name in ("PATH", "PYTHONPATH") if name in os.environ}
            variables = kept | {"HOME": str(home), "EVALCLIMB_KEEP_SERVER_S": "0"}
            variables |= {"ANTHROPIC_API_KEY": "sk-ant-dummy", "ANTHROPIC_BASE_URL": server.url}
            command = [sys.executable, "-m", "evalclimb", "run", str(path), "--json"]
            runs[side] = subprocess.Popen(command, env=variables, stdout=subprocess.PIPE)
        results = {side: json.loads(run.communicate()[0]) for side, run in runs.items()}
    (out / "result.json").write_text(json.dumps(results, indent=1))
    for side, result in results.items():
        scores = {name: rate["score"] for name, rate in result["metrics"].items()}
        print(side, f"{result['scored']} scored:", scores)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
