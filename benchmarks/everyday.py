"""Times `run`, `climb`, `show` and `report` with each kind of app and of grader, at two sizes.

unshare --map-root-user --net python -m benchmarks.everyday [ROW ...] [--cases N ...]

The cases are Banking77 messages (Casanueva et al., 2020; CC BY 4.0). Every model is a script that
answers at once, so the time is our own. The app gets half right, and all once it is patched.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from aiohttp import web

from benchmarks.public import public_data
from benchmarks.runners.commands import MODEL, variables
from tests.scripted import Request, ScriptedServer
from tests.skills.offline import go_offline

JUDGE, PATCH = "claude-sonnet-5-6", "Name the exact intent."
AGENT_SHARE = 5  # a trial of Claude Code is a long process of its own, and people run fewer
FILES = {
    "prompt.md": "Classify the message.\n",
    "proposer.py": f"""
def propose(brief):
    return dict(why="It is vague.", edits=[dict(file="prompt.md", old="", new={PATCH!r})])
""",
    "app.py": f"""
import anthropic

def answer(request):
    turns = [dict(role="user", content=request["input"])]
    reply = anthropic.Anthropic().messages.create(
        model={MODEL!r}, max_tokens=64, system=request["files"]["prompt.md"], messages=turns
    )
    return reply.content[0].text
""",
    "app.mjs": f"""
import {{ readFileSync, writeFileSync }} from "node:fs";
const {{ input, files }} = JSON.parse(readFileSync(0, "utf8"));
const {{ ANTHROPIC_BASE_URL: url, ANTHROPIC_API_KEY: key }} = process.env;
const [system, messages] = [files["prompt.md"], [{{ role: "user", content: input }}]];
const reply = await fetch(url + "/v1/messages", {{
  method: "POST",
  headers: {{ "x-api-key": key, "anthropic-version": "2023-06-01" }},
  body: JSON.stringify({{ model: "{MODEL}", max_tokens: 64, system, messages }}),
}});
const answer = (await reply.json()).content[0].text;
writeFileSync("intent.txt", answer);
console.log(JSON.stringify({{ answer }}));
""",
    "grader.py": """
def grade(trial):
    return trial["answer"] == trial["expected"]
""",
    "grader.mjs": """
import { readFileSync } from "node:fs";
const { answer, expected } = JSON.parse(readFileSync(0, "utf8"));
console.log(answer === expected);
""",
}
PROMPT = {"model": MODEL, "system": "prompt.md"}
COMMAND = {"command": ["node", "app.mjs"], "files": ["prompt.md"]}
EXACT = {"type": "exact"}
ROWS: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "prompt": (PROMPT, EXACT),
    "python-app": ({"python": "app.py:answer", "files": ["prompt.md"]}, EXACT),
    "command-app": (COMMAND, EXACT),
    "url-app": ({"url": "${ANTHROPIC_BASE_URL}/app", "files": ["prompt.md"]}, EXACT),
    "agent": ({"agent": "claude-code", **PROMPT}, EXACT),
    "logged": ({"logged": True}, EXACT),
    "rubric": (PROMPT, {"type": "rubric", "model": JUDGE, "criteria": ["The intent is right."]}),
    "pairwise": (PROMPT, {"type": "pairwise", "model": JUDGE, "question": "Which is right?"}),
    "python-grader": (PROMPT, {"type": "python", "python": "grader.py:grade"}),
    "command-grader": (PROMPT, {"type": "command", "command": ["node", "grader.mjs"]}),
    "tests": (COMMAND, {"type": "tests", "command": ["cmp", "intent.txt", "expected.txt"]}),
}


def script(intents: dict[str, str]) -> Callable[[Request], object]:
    def reply(message: str, is_patched: bool) -> str:
        is_right = is_patched or zlib.crc32(message.encode()) % 2
        return intents.get(message, "unknown") if is_right else "unknown"

    def answer(request: Request) -> object:
        if request.path == "/app":
            return web.json_response(reply(request.body["input"], PATCH in request.text))
        if request.model != JUDGE:
            asked = next(turn for turn in request.body["messages"] if turn["role"] == "user")
            said = asked["content"]
            return reply(said if isinstance(said, str) else said[-1]["text"], PATCH in request.text)
        parts = dict(re.findall(r"<(\w+)>(.*?)</\1>", request.user, re.DOTALL))
        right = intents.get(parts["input"])
        if "answer" in parts:
            return {"c1": {"evidence": "", "verdict": "yes" if parts["answer"] == right else "no"}}
        first, second = (text == right for text in list(parts.values())[-2:])
        return {"evidence": "", "winner": "tie" if first == second else "A" if first else "B"}

    return answer


def write_eval(folder: Path, row: str, intents: dict[str, str]) -> None:
    app, grader = ROWS[row]
    if row == "pairwise":
        grader = grader | {"ties": "fail"}
    cases: list[dict[str, Any]] = [{"input": text, "expected": it} for text, it in intents.items()]
    for case in cases:
        if row == "logged":
            case["logged"] = case["expected"]
        if row == "tests":
            case["workdir"] = {"README.md": "Write the intent to intent.txt."}
            case["hidden_tests"] = {"expected.txt": case.pop("expected")}
    climb = {"proposer": {"python": "proposer.py:propose"}, "max_rounds": 1}
    spec = {"name": row, "app": app, "cases": [{"path": "cases.jsonl"}], "graders": [grader]}
    written = {
        "eval.yaml": json.dumps(spec | {"climb": climb, "build": {"near_duplicates": False}}),
        "cases.jsonl": "".join(f"{json.dumps(case)}\n" for case in cases),
    }
    folder.mkdir()
    for name, text in (FILES | written).items():
        (folder / name).write_text(text, encoding="utf-8")


def timed(home: Path, url: str, *arguments: object) -> tuple[float, dict[str, Any]]:
    command = [sys.executable, "-m", "evalclimb", *map(str, arguments), "--json"]
    started = time.perf_counter()
    done = subprocess.run(command, env=variables(home, url), capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
    return time.perf_counter() - started, json.loads(done.stdout)


def measure(home: Path, url: str, folder: Path) -> Iterator[str]:
    seconds, ran = timed(home, url, "run", folder)
    yield f"{seconds:.1f}"
    if ran["scored"] != ran["attempted"] or ran["app_failures"]:
        sys.exit(f"Trials failed: {ran}")
    case = pd.read_parquet(folder / ".evalclimb/trials", columns=["case_id"]).case_id[0]
    if folder.name.startswith("logged"):
        yield ""
    else:
        seconds, climbed = timed(home, url, "climb", folder, "--force")
        if not climbed["sealed"]["gain"] > 0:
            sys.exit(f"The patch was not found: {climbed}")
        yield f"{seconds:.1f}"
    yield f"{timed(home, url, 'show', folder, case, ran['run'])[0]:.1f}"
    yield f"{timed(home, url, 'report', folder, '--output', folder / 'report.html')[0]:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS))
    parser.add_argument("--cases", type=int, nargs="+", default=[100, 1000])
    options = parser.parse_args()
    if "agent" in options.rows:
        go_offline()
    with (public_data() / "banking77/test.csv").open(encoding="utf-8", newline="") as lines:
        messages = [(row["text"].strip(), row["category"]) for row in csv.DictReader(lines)]
    random.Random(0).shuffle(messages)
    print("| Row | Cases | `run` | `climb` | `show` | `report` |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch, ScriptedServer() as server:
        home, server.thinking_tokens = Path(scratch), None
        server.script = script(dict(messages))
        try:
            write_eval(home / "first", "prompt", dict(messages[:10]))
            timed(home, server.url, "run", home / "first")  # starts the Prefect server
            for row in options.rows:
                for cases in options.cases:
                    count = cases // AGENT_SHARE if row == "agent" else cases
                    write_eval(folder := home / f"{row}-{count}", row, dict(messages[:count]))
                    cells = [row, f"{count:,}", *measure(home, server.url, folder)]
                    print(f"| {' | '.join(cells)} |", flush=True)
                    server.requests.clear()
        finally:
            timed(home, server.url, "stop")


if __name__ == "__main__":
    main()
