"""Replays τ-bench's 200 published airline conversations through evalclimb, and compares rewards.

The test server says what the recorded agent and customer said. The tools, the database and the
reward are real. So this checks the harness, and is no model's result.

python -m benchmarks.tau_airline.replay [--tasks N]
"""

import argparse
import json
import os
import re
import tempfile
from collections import deque
from math import comb
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.tau_airline.prepare import AGENT, prepare, read_archive, recordings_in
from evalclimb import Eval
from tests.scripted import Request, Say, ScriptedServer

Recording = dict[str, Any]
_NUMBER = re.compile(r"\[recording (\d+)\]")


class Replay:
    """A script for the test server. A customer's first words say which recording they begin."""

    def __init__(self, recordings: list[Recording]) -> None:
        self._recordings = recordings
        self._next = deque(range(len(recordings)))

    def __call__(self, request: Request) -> Say | str:
        turn = sum(message["role"] == "assistant" for message in request.body["messages"])
        if not (begun := _NUMBER.search(request.text)):
            return self._begin(request)
        role = "assistant" if request.model == AGENT else "user"
        said = [it for it in self._recordings[int(begun[1])]["traj"] if it["role"] == role]
        if turn < len(said):
            return _as_reply(said[turn], turn)
        return "The recording ends here." if role == "assistant" else "###STOP###"

    def _begin(self, request: Request) -> str:
        scenarios = ((n, self._recordings[n]["info"]["task"]["instruction"]) for n in self._next)
        number = next(n for n, text in scenarios if request.system.strip().endswith(text.strip()))
        self._next.remove(number)
        self._next.append(number)
        return f"{self._recordings[number]['traj'][1]['content']} [recording {number}]"


def _as_reply(message: dict[str, Any], turn: int) -> Say:
    if not message.get("tool_calls"):
        return Say(message["content"])
    call = message["tool_calls"][0]["function"]
    use = {"id": f"toolu_{turn}", "name": call["name"], "input": json.loads(call["arguments"])}
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return Say(blocks=[*text, {"type": "tool_use", **use}], stop_reason="tool_use")


def beside_published(evaluation: Eval, run: str, recordings: list[Recording]) -> pd.DataFrame:
    """Returns each trial's reward and tool results beside those of the recording that it played."""
    store, rows = evaluation.path.parent / ".evalclimb", []
    grades = pd.read_parquet(store / "grades" / run, columns=["case_id", "repeat", "passed"])
    for trial in pd.read_parquet(store / "trials" / run).merge(grades).itertuples():
        number = int(_NUMBER.findall(trial.transcript)[0])
        recording = recordings[number]
        calls = [call for it in json.loads(trial.transcript) for call in it["tool_calls"]]
        recorded = [it["content"] for it in recording["traj"] if it["role"] == "tool"]
        # τ-bench renamed this key in its database after the conversations were recorded.
        renamed = [result.replace('"province":', '"state":') for result in recorded]
        as_recorded = [call["result"] for call in calls] == renamed
        rows.append((number, trial.case_id, trial.passed, recording["reward"], as_recorded))
    return pd.DataFrame(rows, columns=["recording", "case", "ours", "published", "same_results"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=50)
    tasks, archive = parser.parse_args().tasks, read_archive()
    recordings = [it for it in recordings_in(archive) if it["task_id"] < tasks]
    with tempfile.TemporaryDirectory() as folder, ScriptedServer() as server:
        os.environ.update(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="dummy-key")
        server.script = Replay(recordings)
        evaluation = Eval(prepare(Path(folder), archive, recordings))
        run = evaluation.run(sealed=True).run
        table = beside_published(evaluation, run, recordings)
        trusted = evaluation.validate().trusted
    print(f"The grader is trusted: {trusted}")
    print(f"Recordings played: {table.recording.nunique()} of {len(recordings)}")
    print(f"Rewards as published: {(table.ours == table.published).sum()}")
    print(f"Conversations whose tool results are as recorded: {table.same_results.sum()}")
    passes = table.groupby("case").ours.sum()
    for k in range(1, 5):
        print(f"pass^{k}: {sum(comb(int(it), k) for it in passes) / comb(4, k) / len(passes):.3f}")


if __name__ == "__main__":
    main()
