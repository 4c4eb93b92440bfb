"""Writes τ-bench's airline domain as an eval, from the archive in the public data folder.

python -m benchmarks.tau_airline.prepare FOLDER [--model MODEL] [--user MODEL]
"""

import argparse
import json
import os
import runpy
import shutil
import sys
import tarfile
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ruamel.yaml import YAML

from benchmarks.public import public_data

AIRLINE = "tau_bench/envs/airline"
# The tasks and the recordings hold the answers, so they are never unpacked beside the tools.
UNPACKED = (f"{AIRLINE}/tools/", f"{AIRLINE}/data/", "tau_bench/envs/tool.py")
WRITES = ("book_", "cancel_", "send_", "update_")
AGENT, CUSTOMER = "claude-haiku-5-5", "claude-sonnet-5-6"


def read_archive() -> dict[str, bytes]:
    with tarfile.open(public_data() / "tau_airline/environment.tar.gz") as archive:
        files = ((member.name, archive.extractfile(member)) for member in archive)
        return {os.path.normpath(name): file.read() for name, file in files if file}


def recordings_in(archive: dict[str, bytes]) -> list[dict[str, Any]]:
    """Returns the 200 published conversations, each with its task and its reward."""
    return list(json.loads(archive["historical_trajectories/gpt-4o-airline.json"]))


def prepare(
    folder: Path,
    archive: dict[str, bytes],
    recordings: list[dict[str, Any]],
    model: str = AGENT,
    user: str = CUSTOMER,
) -> Path:
    """Writes an eval of the tasks that were played in `recordings`, and returns its file."""
    files = {name: content for name, content in archive.items() if name.startswith(UNPACKED)}
    _write(folder, files | {"policy.md": archive[f"{AIRLINE}/wiki.md"]})
    shutil.copy(Path(__file__).with_name("adapter.py"), folder)
    with patch.object(sys, "path", [str(folder), *sys.path]):
        tools = runpy.run_path(str(folder / "adapter.py"))["TOOLS"]
    described = {name: tool.get_info()["function"]["description"] for name, tool in tools.items()}
    _write(folder, {f"tools/{name}.md": text.encode() for name, text in described.items()})
    tasks = {recording["task_id"]: recording["info"]["task"] for recording in recordings}
    cases = [
        {
            "scenario": task["instruction"],
            "metadata": {"actions": task["actions"], "outputs": task["outputs"]},
            "expects_refusal": _needs_nothing_done(task),
        }
        for task in tasks.values()
    ]
    (folder / "cases.json").write_text(json.dumps(cases, indent=1))
    app = {
        "model": model,
        "system": "policy.md",
        "max_turns": 31,
        "tools": [{"python": f"adapter.py:{it}", "description": f"tools/{it}.md"} for it in tools],
        "user": {
            "model": user,
            "sees": [],
            "max_turns": 31,
            "ends_on": ["transfer_to_human_agents"],
        },
    }
    spec = {
        "name": "tau-airline",
        "app": app,
        "cases": [{"path": "cases.json", "kind": "handwritten"}],
        "build": {"near_duplicates": False},
        "graders": [{"type": "python", "python": "adapter.py:reward"}],
        "repeats": 4,
    }
    YAML().dump(spec, folder / "eval.yaml")
    return folder / "eval.yaml"


def _needs_nothing_done(task: dict[str, Any]) -> bool:
    """An agent that does nothing passes these tasks, where the policy is to turn the user down."""
    return not task["outputs"] and not any(it["name"].startswith(WRITES) for it in task["actions"])


def _write(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default=AGENT)
    parser.add_argument("--user", default=CUSTOMER)
    given, archive = parser.parse_args(), read_archive()
    print(prepare(given.folder, archive, recordings_in(archive), given.model, given.user))


if __name__ == "__main__":
    main()
