"""What isolation costs: an app that imports the SDK and makes one 200 ms call, in a repository.

python -m benchmarks.isolation
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.runners import commands
from benchmarks.throughput import DELAY_S, WHOLE, time_command
from evalclimb.ground.spec.evalfile import EvalSpec
from tests.scripted import ScriptedServer

CONCURRENCY = EvalSpec.model_fields["concurrency"].default
TARGETS = {"isolation: none": 1.5, "pydantic-evals": 2}
APP = f"""
import anthropic

client = anthropic.Anthropic()


def answer(request):
    messages = [{{"role": "user", "content": request["input"]}}]
    reply = client.messages.create(model="{commands.MODEL}", max_tokens=1024, messages=messages)
    return reply.content[0].text
"""
PEER = f"""
import json, sys
from pathlib import Path
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

sys.path.insert(0, "repository/src")
from shop.app import answer

rows = map(json.loads, Path("repository/cases.jsonl").read_text().splitlines())
cases = [Case(inputs={{"input": row["input"]}}, expected_output=row["target"]) for row in rows]
dataset = Dataset(name="isolation", cases=cases, evaluators=[EqualsExpected()])
dataset.evaluate_sync(answer, max_concurrency={CONCURRENCY}, progress=False)
"""


def write_repository(top: Path, trials: int, files: int) -> None:
    """Its other files hold 4 kB of words each, 25 to a folder. Most of the cases are held out."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghijklmnop", k=7)) for _ in range(5000)]
    cases = [
        {"input": f"Is {n} odd?", "target": "yes" if n % 2 else "no", "part": "heldout"}
        for n in range(trials)
    ]
    contents = {
        "src/shop/__init__.py": "",
        "src/shop/app.py": APP,
        "cases.jsonl": "".join(json.dumps(case) + "\n" for case in cases),
    }
    for number in range(files - len(contents)):
        name = f"src/shop/part{number // 25}/file{number}.{'py' if number % 2 else 'md'}"
        contents[name] = "# " + " ".join(chance.choices(words, k=500))
    for name, text in contents.items():
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text(text)


def commands_in(folder: Path, with_peer: bool) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, settings in {"default": {}, "isolation: none": {"isolation": "none"}}.items():
        source = {"path": "cases.jsonl", "input": "input", "expected": "target", "split": "part"}
        spec = {
            "name": "isolation",
            "store": f"../store-{len(found)}",
            "app": {"python": "shop.app:answer", **settings},
            "cases": [source],
            "graders": [{"type": "exact"}],
        }
        path = folder / f"repository/eval-{len(found)}.yaml"
        path.write_text(json.dumps(spec))
        found[name] = [sys.executable, "-m", "evalclimb", "run", str(path), "--json"]
    (folder / "peer.py").write_text(PEER)
    return found | ({"pydantic-evals": [commands.peer_python(), "peer.py"]} if with_peer else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--files", type=int, default=1500)
    parser.add_argument("--times", type=int, default=3)
    parser.add_argument("--no-peer", action="store_true", help="install and time no other runner")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ScriptedServer() as server:
        folder, server.thinking_tokens = Path(scratch).resolve(), None
        write_repository(folder / "repository", options.trials, options.files)
        runners = commands_in(folder, with_peer=not options.no_peer)
        seconds: dict[str, list[float]] = {name: [] for name in runners}
        try:
            for _ in range(options.times):
                for name, command in runners.items():
                    measured = time_command(command, folder, server, options.trials, DELAY_S)
                    seconds[name].append(measured[WHOLE])
                    if name in ("default", "isolation: none"):
                        check_result(folder, options.trials, is_isolated=name == "default")
                    print(f"{name}: {measured[WHOLE]} s", flush=True)
        finally:
            stop = [sys.executable, "-m", "evalclimb", "stop"]
            subprocess.run(stop, env=commands.variables(folder, ""), capture_output=True)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    print(f"Medians: {medians}. The limit is {-(-options.trials // CONCURRENCY) * DELAY_S:.1f} s.")
    for name in (name for name in TARGETS if name in medians):
        ratio, target = medians["default"] / medians[name], TARGETS[name]
        print(f"The default takes {ratio:.2f} times as long as {name}; at most {target}.")


def check_result(folder: Path, trials: int, is_isolated: bool) -> None:
    """The default must have run in a sandbox, with its calls metered by the gateway."""
    printed = (folder / "log").read_text()
    result, _ = json.JSONDecoder().raw_decode(printed, printed.index("{"))
    is_whole = result["scored"] == trials and not result["app_failures"]
    if not is_whole or (is_isolated and ("within reach" in printed or not result["cost_usd"])):
        sys.exit(f"The run was not as it should be:\n{printed[-3000:]}")


if __name__ == "__main__":
    main()
