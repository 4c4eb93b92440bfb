"""Climbs from 44 labelled Banking77 messages, and confirms the gain on 1,000 with 40 labels.

SmolLM3-3B is the app and the proposer. The data set's own labels fill in the sheet, and then give
the true gain on every input.
"""

import argparse
import csv
from pathlib import Path

from benchmarks.real import torch_engine
from benchmarks.real.tasks import routing, write_rows
from evalclimb import Eval
from evalclimb.ground.base.figures import percent, points
from evalclimb.presentation.climb import confirmed_headline

SEARCH_CALLS = 300


def measure(folder: Path) -> None:
    task = routing(cases=44, unseen=1100)  # some resemble a case, and are left out
    climb = {"proof": "confirm", "drafts": 1, "budget_calls": SEARCH_CALLS}
    traffic = [{"path": "inbox.jsonl", "redact": False}]  # so that the hidden labels are found
    path = task.write(folder, climb=climb, confirm={"traffic": traffic})
    write_rows(folder / "inbox.jsonl", ({"input": text} for text in task.unseen))
    evaluation, sheet = Eval(path), folder / "pairs.csv"

    climbed = evaluation.climb()
    print(f"{climbed.calls} calls: {', '.join(played.decision for played in climbed.rounds)}")
    evaluation.confirm(export_to=sheet)
    with sheet.open(encoding="utf-8-sig", newline="") as lines:
        rows = list(csv.DictReader(lines))
    with sheet.open("w", encoding="utf-8", newline="") as lines:
        writer = csv.DictWriter(lines, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"right_label": task.unseen[row["input"]]} for row in rows)
    result = evaluation.confirm(import_from=sheet)
    print(
        confirmed_headline(result), result.recommendation, f"{result.calls} calls; {result.strata}"
    )

    trials = evaluation.trials(result.run)
    right = (trials.answer == trials.input.map(task.unseen)).groupby(trials.variant).mean()
    before, after = right[climbed.baseline], right[climbed.winner]
    print(f"True gain: {points(after - before)}, from {percent(before)} to {percent(after)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"))
    torch_engine.install()
    measure(parser.parse_args().out / "confirm")
