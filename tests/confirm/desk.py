"""A scripted app that sorts tickets, with a few labelled ones and an inbox of unlabelled ones."""

import csv
import random

from tests.climb.shop import PROPOSER
from tests.evals import number_in

LABELS = ["billing", "delivery", "returns", "account"]
PATCH = "Read with care."


def ticket(n):
    """Made-up words, so that no two tickets resemble each other."""
    rng = random.Random(n)
    return f"{n} " + " ".join("".join(rng.choices("bdfgklmnprstaeiou", k=6)) for _ in range(6))


def truth(text):
    return LABELS[number_in(text) % 4]


def answer(text, patched):
    """Of twenty tickets, the patch fixes five, breaks one and gives one another wrong label."""
    n = number_in(text)
    before, after = {5: (0, 1), 6: (1, 2)}.get(n % 20, (n % 20 < 5, 0))
    return LABELS[(n + (after if patched else before)) % 4]


def sort(request):
    return answer(request.user, PATCH in request.system)


def write_desk(write_eval, inbox=200, proof="confirm", files=None, **sections):
    texts = [*map(ticket, range(1000, 1000 + inbox)), ticket(0), f"{ticket(1)} Thanks"]
    files = {
        "proposer.py": PROPOSER.format(lines=[PATCH]),
        "inbox.csv": "\n".join(["text", *texts]),
    } | (files or {})
    climb = {"proof": proof, "min_gain": 0.2, "drafts": 1, "max_rounds": 1}
    settings = {
        "climb": climb | {"proposer": {"python": "proposer.py:propose"}},
        "confirm": {"traffic": [{"path": "inbox.csv", "input": "text"}]},
    }
    rows = [{"text": ticket(n), "answer": truth(ticket(n))} for n in range(44)]
    return write_eval(rows, files, **settings | sections)


def read_sheet(file):
    with file.open(encoding="utf-8-sig", newline="") as sheet:
        return list(csv.DictReader(sheet))


def write_sheet(file, rows, **dialect):
    with file.open("w", encoding="utf-8-sig", newline="") as sheet:
        table = csv.DictWriter(sheet, rows[0], **dialect)
        table.writeheader()
        table.writerows(rows)
    return file


def filled(row):
    said = {side: truth(row["input"]) in row[f"answer_{side}"] for side in "ab"}
    return row | {f"{side}_right": "yes" if right else "no" for side, right in said.items()}
