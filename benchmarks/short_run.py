"""The time of a whole 10-case `evalclimb run`, with `evalclimb serve` running.

python -m benchmarks.short_run
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.scripted import ScriptedServer

EVALCLIMB = [sys.executable, "-m", "evalclimb"]


def write_eval(folder: Path) -> None:
    rows = "".join(f"Is {n} odd?,yes,train\n" for n in range(10))
    (folder / "cases.csv").write_text(f"text,answer,part\n{rows}")
    source = {"path": "cases.csv", "input": "text", "expected": "answer", "split": "part"}
    spec = {
        "name": "short",
        "app": {"model": "claude-haiku-5-5"},
        "cases": [source],
        "graders": [{"type": "exact"}],
    }
    (folder / "eval.yaml").write_text(json.dumps(spec))


def timed_run(folder: str, env: dict[str, str]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    started, cpu = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(
        [*EVALCLIMB, "run", folder, "--json"], env=env, capture_output=True, check=True
    )
    if json.loads(done.stdout)["scored"] != 10 or b"Starting a Prefect" in done.stderr:
        raise SystemExit(f"This was not the run to be timed:\n{done.stderr.decode()}")
    return time.perf_counter() - started, sum(os.times()[2:4]) - cpu


def bare_imports_s() -> float:
    """Shows how quick this machine is just now."""
    started = time.perf_counter()
    code = "import os, anthropic; from prefect import flow; os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder, ScriptedServer() as api:
        write_eval(Path(folder))
        env = {k: v for k, v in os.environ.items() if not k.startswith(("ANTHROPIC_", "PREFECT_"))}
        env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": api.url}
        env |= {"PREFECT_HOME": f"{folder}/prefect"}
        command = [*EVALCLIMB, "serve", folder, "--port", str(port)]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as serve:
            try:
                if not (serve.stdout and serve.stdout.readline()):
                    raise SystemExit("`evalclimb serve` did not start.")
                walls, cpus = zip(*(timed_run(folder, env) for _ in range(runs)), strict=True)
            finally:
                serve.terminate()
                serve.communicate()
    print(
        f"Median of {runs}: {statistics.median(walls):.1f} s (slowest {max(walls):.1f} s), "
        f"{statistics.median(cpus):.1f} CPU s. The target is 8 s. "
        f"Importing Prefect and the SDK, and nothing more, takes {bare_imports_s():.1f} s."
    )


if __name__ == "__main__":
    main()
