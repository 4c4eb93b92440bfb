"""Times `evalclimb build` on 10,000 and 100,000 generated transcripts, and its refusals."""

import argparse
import gzip
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path
from typing import Any

import psutil

EVAL = "name: scale\napp: {logged: true}\ncases: [{path: chats.jsonl}]\n"


class Chats:
    """Made-up words at natural frequencies, with tool calls, contact details and duplicates."""

    def __init__(self) -> None:
        self.random = random.Random(0)
        letters = "etaoinshrdlcumwfgypbvk"
        self.words = ["".join(self.random.choices(letters, k=2 + n % 7)) for n in range(20_000)]
        self.weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        self.asked: list[str] = []

    def text(self, fewest: int, most: int) -> str:
        count = self.random.randint(fewest, most)
        return " ".join(self.random.choices(self.words, cum_weights=self.weights, k=count))

    def chat(self, number: int) -> dict[str, Any]:
        question, chance = f"{self.text(8, 50)}?", self.random.random()
        if chance < 0.1 and self.asked:
            question = self.random.choice(self.asked) + self.random.choice(["", " Thanks!"])
        elif chance < 0.3:
            question += f" Order {number}, mail user{number}@example.com or call 415-555-0134."
        self.asked.append(question)
        call = {"id": "1", "function": {"name": "lookup", "arguments": f'{{"order": {number}}}'}}
        messages: list[dict[str, Any]] = [
            {"role": "system", "content": "You are a support agent. " * 10},
            {"role": "user", "content": question},
            {"role": "assistant", "tool_calls": [call]},
            {
                "role": "tool",
                "tool_call_id": "1",
                "content": json.dumps({"note": self.text(5, 30)}),
            },
            {"role": "assistant", "content": self.text(30, 100)},
        ]
        for _ in range(self.random.randint(0, 2)):
            messages.append({"role": "user", "content": self.text(4, 25)})
            messages.append({"role": "assistant", "content": self.text(20, 80)})
        return {"messages": messages, "feedback": self.random.choice([None] * 18 + ["up", "down"])}


def run(*arguments: object) -> tuple[dict[str, Any], float, float, float]:
    """The command's JSON, its seconds, its CPU seconds, and the peak MB of it and its children."""
    with tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "evalclimb", *map(str, arguments), "--json"]
        started, peak, before = time.perf_counter(), 0, os.times()
        own_server = os.environ | {"EVALCLIMB_KEEP_SERVER_S": "0"}
        process = psutil.Popen(command, env=own_server, stdout=output, stderr=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.25)  # sampling takes CPU from the build
        seconds, after = time.perf_counter() - started, os.times()
        output.seek(0)
        return json.load(output), seconds, sum(after[2:4]) - sum(before[2:4]), peak / 1e6


def time_build(count: int) -> float:
    with tempfile.TemporaryDirectory() as name:
        folder, chats = Path(name), Chats()
        (folder / "eval.yaml").write_text(EVAL)
        with (folder / "chats.jsonl").open("w") as file:
            file.writelines(json.dumps(chats.chat(number)) + "\n" for number in range(count))
        size = (folder / "chats.jsonl").stat().st_size / 1e6
        result, seconds, cpu, peak = run("build", folder)
        print(
            f"{count:,} transcripts ({size:.0f} MB): {result['cases']:,} cases in {seconds:.1f} s "
            f"({cpu:.1f} CPU s), peak {peak:.0f} MB with the Prefect server"
        )
        return seconds


def time_refusals() -> None:
    files = {
        "record.json": b'{"input": "' + b"a" * 60_000_000 + b'"}',
        "nesting.json": b'{"input": ' + b"[" * 100_000 + b"]" * 100_000 + b"}",
        "packed.jsonl.gz": gzip.compress(b"\n" * 1_000_000) * 5000,
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (Path(folder) / name).write_bytes(content)
            result, seconds, cpu, _ = run("preview", Path(folder) / name)
            print(f"{seconds:.1f} s ({cpu:.1f} CPU s): {result['error'].removeprefix(folder)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[10_000, 100_000])
    seconds = [time_build(count) for count in parser.parse_args().counts]
    print(f"The largest took {seconds[-1] / seconds[0]:.1f} times as long as the smallest.")
    time_refusals()


if __name__ == "__main__":
    main()
