"""Writes an eval for a local model, climbs it, and prints the result."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from evalclimb.cli.main import main


def options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), help="for the eval")
    parser.add_argument("--resume", action="store_true")
    return parser


def climb_and_show(
    folder: Path, resume: bool, prompt: str, cases: Iterable[object], **sections: Any
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "prompt.md").write_text(prompt, encoding="utf-8")
    lines = "".join(f"{json.dumps(case)}\n" for case in cases)
    (folder / "cases.jsonl").write_text(lines, encoding="utf-8")
    spec = {
        "name": folder.name,
        "cases": [{"path": "cases.jsonl"}],
        # Every optimiser must get exactly these cases.
        "build": {"near_duplicates": False},
        "concurrency": 256,  # a local model batches calls of like length
    }
    (folder / "eval.yaml").write_text(json.dumps(spec | sections, indent=2), encoding="utf-8")
    main(["climb", str(folder), *["--resume"] * resume])
