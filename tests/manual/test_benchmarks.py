"""Each benchmark that needs no model still runs, at a size that measures nothing."""

import os
import subprocess
import sys

import pytest

TINY = {
    "build_scale": ("20", "20 transcripts"),
    "confirm": ("--repetitions 2", "%"),
    "corrected_rates": ("--draws 2", "%"),
    "everyday": ("prompt --cases 24", "| prompt | 24 |"),
    "gate": ("--gates 2", "%"),
    "gateway": ("--trials 1", "ms a call"),
    "isolation": ("--trials 2 --files 2 --times 1 --no-peer", "times as long as isolation: none"),
    "nights": ("--months 1", "| 500, logged |"),
    "search": ("few floor --climbs 2", "GEPA"),
    "short_run": ("--runs 1", "Median of 1"),
    "tau_airline.replay": ("--tasks 1", "Rewards as published: 4"),
    "throughput": ("--only evalclimb --trials 2", '"trials": 2'),
}
"""The arguments of each, and something that it prints at the end."""
NEED_PUBLIC_DATA = {"corrected_rates", "everyday", "tau_airline.replay"}
NEED_A_MODEL = {"judge_nq301", "synthetic_cases"}


def test_every_benchmark_is_listed(pytestconfig):
    scripts = (pytestconfig.rootpath / "benchmarks").glob("*.py")
    found = {path.stem for path in scripts if "def main" in path.read_text()}
    assert found <= TINY.keys() | NEED_A_MODEL


@pytest.mark.slow
@pytest.mark.parametrize("name", TINY)
def test_a_benchmark_runs(name, request, tmp_path):
    if name in NEED_PUBLIC_DATA:
        request.getfixturevalue("public_data")
    arguments, printed = TINY[name]
    outside = {key: value for key, value in os.environ.items() if not key.startswith("PREFECT_")}
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks.{name}", *arguments.split()],
        cwd=request.config.rootpath,
        env=outside | {"PREFECT_HOME": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    assert printed in done.stdout
