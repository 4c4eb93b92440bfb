"""Trials against a loopback server that answers in 200 ms, beside other eval runners.

python -m benchmarks.throughput            # 2,000 trials, four runners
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

import pandas as pd
import psutil

from benchmarks.runners import commands
from tests.scripted import Request, Say, ScriptedServer

DELAY_S = 0.2
CONCURRENCY = 64
Runner = Callable[[Path, list[dict[str, str]], int], list[str]]


def tree_use(pid: int) -> tuple[float, float]:
    """CPU seconds and resident megabytes of a process and its children."""
    cpu_s = resident = 0.0
    with suppress(psutil.Error):
        top = psutil.Process(pid)
        for process in [top, *top.children(recursive=True)]:
            cpu_s += sum(process.cpu_times()[:4])
            resident += process.memory_info().rss
    return cpu_s, resident / 1e6


def measure(runner: Runner, trials: int, delay_s: float) -> dict[str, object]:
    cases = [{"input": f"Is {n} odd?", "target": "yes" if n % 2 else "no"} for n in range(trials)]
    times: list[float] = []
    cpu_at_start: list[float] = []

    def script(request: Request) -> Say:
        if not times:
            cpu_at_start.append(tree_use(process.pid)[0])
        times.append(time.perf_counter())
        server.requests.clear()
        return Say("yes", delay_s=delay_s)

    with tempfile.TemporaryDirectory() as scratch, ScriptedServer() as server:
        server.script, folder = script, Path(scratch)
        command = runner(folder, cases, CONCURRENCY)
        variables = commands.variables(folder, server.url)
        cpu_before, started, peak_mb = sum(os.times()[2:4]), time.perf_counter(), 0.0
        with (folder / "log").open("w") as log:
            process = subprocess.Popen(command, cwd=folder, env=variables, stdout=log, stderr=log)
            while process.poll() is None:
                peak_mb = max(peak_mb, tree_use(process.pid)[1])
                time.sleep(0.5)  # sampling holds up the server, which shares this process
        whole_s, cpu_s = time.perf_counter() - started, sum(os.times()[2:4]) - cpu_before
        if len(times) != trials:
            sys.exit(f"{len(times)} calls, not {trials}:\n{(folder / 'log').read_text()[-3000:]}")
        if runner is commands.evalclimb:
            stored = pd.read_parquet(folder / ".evalclimb/trials", columns=["transcript"])
            if (stored.transcript.str.contains("yes")).sum() != trials:
                sys.exit("Not every transcript was stored.")
    marks = [*times[:: max(1, trials // 10)], times[-1]]
    return {
        "trials": trials,
        "first to last s": round(times[-1] + delay_s - times[0], 2),
        "each tenth s": [round(end - start, 1) for start, end in pairwise(marks)],
        "whole command s": round(whole_s, 1),
        "CPU ms a trial": round((cpu_s - cpu_at_start[0]) / trials * 1000, 2),
        "peak MB": round(peak_mb),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", action="store_true")
    parser.add_argument("--only", choices=commands.RUNNERS)
    parser.add_argument("--trials", type=int, default=2000)
    options = parser.parse_args()
    if options.scale:
        # With no delay the runner is the only limit, so any growth in its cost shows.
        plan = [("evalclimb", trials, 0.0) for trials in (10_000, 100_000)]
    else:
        names = [options.only] if options.only else commands.RUNNERS
        plan = [(name, options.trials, DELAY_S) for name in names]
        print(f"The limit is {-(-options.trials // CONCURRENCY) * DELAY_S:.1f} s.")
    for name, trials, delay_s in plan:
        print(name, json.dumps(measure(commands.RUNNERS[name], trials, delay_s)), flush=True)


if __name__ == "__main__":
    main()
