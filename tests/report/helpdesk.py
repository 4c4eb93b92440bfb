"""A scripted help desk whose climbs have every kind of round. No model is involved."""

import csv
import json
import random
import re

from tests.scripted import Fail, Say

QUEUES = ["billing", "delivery", "returns", "account"]
SPLITS = ["train", "heldout", "sealed"]
MARKUP = "</script><img src=x onerror=alert(1)><!-- {{ 7 * 7 }} ${x}"
SEALED_WORD = "zanzibar"
PROMPT = "You route support tickets for a shop.\nAnswer with the name of one queue.\n"
WORDS = (
    "order parcel invoice late twice missing broken card login password refund size colour "
    "address courier receipt coupon charged wrong locked email box label week still again"
)
GAINS = [
    "Charges and invoices go to billing.",
    "Anything late goes to delivery, says train.",
    "Prefer billing when unsure.",
    "Answer in {language}.",
    f"Anything sent back goes to returns. {MARKUP[:36]}",
]
NOTHING = ["Anything late goes to delivery, says train.", "Prefer billing when unsure."]
PROPOSER = """
from evalclimb import Edit, Patch

LINES = {lines!r}

def propose(brief):
    if brief.round <= len(LINES):
        line = LINES[brief.round - 1]
        return Patch(why=f"Add a rule: {{line}}", edits=[Edit(file="prompt.md", old="", new=line)])
"""


def tickets(count):
    for number in range(count):
        split = SPLITS[number % 3]
        words = " ".join(random.Random(number).sample(WORDS.split(), 7))
        secret = SEALED_WORD if split == "sealed" else ""
        yield {
            "text": f"#{number} {words} {MARKUP if number == 0 else secret}".strip(),
            "queue": QUEUES[number % 4],
            "split": split,
            "tags": ",".join(filter(None, [("email", "chat", MARKUP)[number % 5 // 2], secret])),
        }


def write_desk(folder, lines=(), count=96, climb=None, **sections):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "tickets.csv").open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, ["text", "queue", "split", "tags"])
        table.writeheader()
        table.writerows(tickets(count))
    (folder / "prompt.md").write_text(PROMPT)
    (folder / "proposer.py").write_text(PROPOSER.format(lines=list(lines)))
    columns = {"input": "text", "expected": "queue", "split": "split", "tags": "tags"}
    settings = {"min_gain": 0.3, "drafts": 1, "stall_rounds": 5}
    spec = {
        "name": "scripted-desk",
        "app": {"model": "claude-opus-5-6", "system": "prompt.md", "labels": QUEUES},
        "cases": [{"path": "tickets.csv", **columns}],
        "graders": [{"type": "exact"}],
        "repeats": 2,
        "prices": {
            "claude-opus-5-6": {"input": 10, "output": 50},
            "claude-sonnet-5-6": {"input": 3, "output": 15},
            "claude-haiku-5-5": {"input": 1, "output": 5},
        },
        "faults": {"backoff_s": 0, "retries": 0},
        "climb": settings | {"proposer": {"python": "proposer.py:propose"}} | (climb or {}),
    }
    (folder / "eval.yaml").write_text(json.dumps(spec | sections))
    return folder / "eval.yaml"


class Router:
    """Knows `account`, and each queue that the prompt names. A few tickets go wrong in turn."""

    def __init__(self):
        self.asked = {}

    def __call__(self, request):
        number = int(re.match(r"#(\d+)", request.user)[1])
        queue, split, prompt = QUEUES[number % 4], SPLITS[number % 3], request.system
        key = number, prompt, request.model
        turn = self.asked[key] = self.asked.get(key, -1) + 1
        if number == 7:
            outage = Fail(500, {"x-should-retry": "false"})
            return outage if turn % 2 else Say("cut", "max_tokens")
        knows = queue == "account" or number % 5 == 0 or f"to {queue}." in prompt
        knows |= split == "train" and f"to {queue}, says train" in prompt
        confused = "unsure" in prompt or "haiku" in request.model
        slips = (number % 11 == 3 and turn % 2) or (confused and queue == "account")
        return queue if knows and not slips else QUEUES[(number + 1 + number % 7 // 5) % 4]
