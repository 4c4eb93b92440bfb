"""Trials against a loopback server that answers in 200 ms, beside other eval runners.

python -m benchmarks.throughput            # 2,000 trials, four runners, two commands each
python -m benchmarks.throughput --start    # the same, for evalclimb and pydantic-evals only
python -m benchmarks.throughput --scale    # evalclimb alone, 10,000 and 100,000 trials
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import psutil

from benchmarks.runners import commands
from tests.scripted import Request, Say, ScriptedServer

DELAY_S = 0.2
CONCURRENCY = 64
RIVALS = ("evalclimb", "pydantic-evals")
TARGETS = {"first": 2, "second": 1.2}
WHOLE = "whole command s"
Runner = Callable[[Path, list[dict[str, str]], int], list[str]]


def processes(folder: Path) -> list[psutil.Process]:
    """All that work in the folder: the command, its children and any server that it left."""
    found = psutil.process_iter(["cwd"])
    return [it for it in found if it.info["cwd"] and Path(it.info["cwd"]).is_relative_to(folder)]


def cpu_s(folder: Path) -> float:
    """The CPU seconds so far of the folder's live processes, and of our children that ended."""
    used = sum(os.times()[2:4])
    for process in processes(folder):
        with suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
    return used


def resident_mb(folder: Path) -> float:
    resident = 0
    for process in processes(folder):
        with suppress(psutil.Error):
            resident += process.memory_info().rss
    return resident / 1e6


def measure(runner: Runner, trials: int, delay_s: float, times: int) -> list[dict[str, Any]]:
    """Runs the command several times in one new home folder, as a new user would."""
    cases = [{"input": f"Is {n} odd?", "target": "yes" if n % 2 else "no"} for n in range(trials)]
    with tempfile.TemporaryDirectory() as scratch, ScriptedServer() as server:
        folder, measured = Path(scratch).resolve(), []
        server.thinking_tokens = None  # a model does not think about so easy a question
        command = runner(folder, cases, CONCURRENCY)
        try:
            for number in range(1, times + 1):
                measured.append(time_command(command, folder, server, trials, delay_s))
                if runner is commands.evalclimb:
                    check_stored(folder, number * trials)
        finally:
            if runner is commands.evalclimb:
                stop = [sys.executable, "-m", "evalclimb", "stop"]
                subprocess.run(stop, env=commands.variables(folder, ""), capture_output=True)
    return measured


def time_command(
    command: list[str], folder: Path, server: ScriptedServer, trials: int, delay_s: float
) -> dict[str, Any]:
    times: list[float] = []
    cpu_at_start: list[float] = []

    def script(request: Request) -> Any:
        if not times:
            cpu_at_start.append(cpu_s(folder))
        times.append(time.perf_counter())
        server.requests.clear()
        return Say("yes", delay_s=delay_s)

    server.script, variables = script, commands.variables(folder, server.url)
    started, peak_mb = time.perf_counter(), 0.0
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
        while process.returncode is None:
            peak_mb = max(peak_mb, resident_mb(folder))
            with suppress(subprocess.TimeoutExpired):
                process.wait(1)  # sampling holds up the server, which shares this process
    ended = time.perf_counter()
    if len(times) != trials:
        sys.exit(f"{len(times)} calls, not {trials}:\n{(folder / 'log').read_text()[-3000:]}")
    marks = [*times[:: max(1, trials // 10)], times[-1]]
    return {
        "trials": trials,
        "before first request s": round(times[0] - started, 1),
        "first to last s": round(times[-1] + delay_s - times[0], 2),
        "each tenth s": [round(end - start, 1) for start, end in pairwise(marks)],
        WHOLE: round(ended - started, 1),
        "CPU ms a trial": round((cpu_s(folder) - cpu_at_start[0]) / trials * 1000, 2),
        "peak MB": round(peak_mb),
    }


def check_stored(folder: Path, trials: int) -> None:
    stored = pd.read_parquet(folder / ".evalclimb/trials", columns=["transcript"])
    if stored.transcript.str.contains("yes").sum() != trials:
        sys.exit("Not every transcript was stored.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--scale", action="store_true")
    choice.add_argument("--start", action="store_true")
    choice.add_argument("--only", choices=commands.RUNNERS)
    parser.add_argument("--trials", type=int, default=2000)
    options = parser.parse_args()
    if options.scale:
        # With no delay the runner is the only limit, so any growth in its cost shows.
        for trials in (10_000, 100_000):
            print(json.dumps(measure(commands.evalclimb, trials, 0, times=1)[0]), flush=True)
        return
    names = [options.only] if options.only else RIVALS if options.start else commands.RUNNERS
    print(f"The limit is {-(-options.trials // CONCURRENCY) * DELAY_S:.1f} s.")
    results = {}
    for name in names:
        results[name] = measure(commands.RUNNERS[name], options.trials, DELAY_S, times=len(TARGETS))
        for turn, measured in zip(TARGETS, results[name], strict=True):
            print(f"{name}, {turn} command: {json.dumps(measured)}", flush=True)
    if results.keys() >= set(RIVALS):
        ours, theirs = (results[name] for name in RIVALS)
        peer_s = min(measured[WHOLE] for measured in theirs)
        for (turn, target), measured in zip(TARGETS.items(), ours, strict=True):
            ratio = measured[WHOLE] / peer_s
            print(f"The {turn} command takes {ratio:.2f} times the peer's best; at most {target}.")


if __name__ == "__main__":
    main()
