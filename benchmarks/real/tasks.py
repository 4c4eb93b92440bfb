"""The real tasks, each with cases for a search and others that no search sees.

The data are Banking77 (Casanueva et al., 2020; CC BY 4.0), Snips (Coucke et al., 2018; CC0) and
GSM8K (Cobbe et al., 2021; MIT).
"""

import csv
import json
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.public import public_data

MODEL = "HuggingFaceTB/SmolLM3-3B"
UNSEEN = 200
QUEUES = {
    "fulfilment": ("card_arrival", "order_physical_card", "card_about_to_expire", "card_linking"),
    "risk": ("compromised_card", "lost_or_stolen_phone", "card_payment_not_recognised"),
    "access": ("pin_blocked", "passcode_forgotten", "edit_personal_details", "terminate_account"),
    "merchants": (
        "request_refund",
        "transaction_charged_twice",
        "declined_card_payment",
        "contactless_not_working",
    ),
    "network": (
        "card_swallowed",
        "atm_support",
        "wrong_amount_of_cash_received",
        "cash_withdrawal_charge",
    ),
    "payments": (
        "failed_transfer",
        "cancel_transfer",
        "transfer_timing",
        "beneficiary_not_allowed",
    ),
    "treasury": ("top_up_failed", "automatic_top_up", "exchange_rate", "fiat_currency_support"),
    "compliance": ("verify_my_identity", "verify_source_of_funds", "age_limit"),
}

Answers = dict[str, str]
"""The expected answer by input."""


class Task(NamedTuple):
    files: dict[str, str]
    """The first is the one that a search may edit."""
    app: dict[str, Any]
    grader: str
    cases: Answers
    unseen: Answers
    budget: int = 600

    def write(self, folder: Path, **sections: Any) -> Path:
        """Writes the task as an eval, with any further sections of the eval file."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        rows = ({"input": text, "expected": answer} for text, answer in self.cases.items())
        write_rows(folder / "cases.jsonl", rows)
        spec = {
            "name": folder.name,
            "app": self.app | {"timeout_s": 3600},  # a call waits for its batch
            "cases": [{"path": "cases.jsonl"}],
            "graders": [{"type": self.grader}],
            "build": {"near_duplicates": False},  # every search must get exactly these cases
            "concurrency": 128,
        }
        (folder / "eval.yaml").write_text(json.dumps(spec | sections, indent=2), encoding="utf-8")
        return folder / "eval.yaml"


def write_rows(path: Path, rows: Iterable[object]) -> None:
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows), encoding="utf-8")


def _drawn(answers: Answers, count: int, without: Iterable[str] = ()) -> Answers:
    texts = sorted(answers.keys() - without)
    return {text: answers[text] for text in random.Random(0).sample(texts, count)}


def routing(cases: int = 210, unseen: int = UNSEEN) -> Task:
    """Routes bank messages of 30 intents to 8 queues, from a prompt that only names them."""
    queue_of = {intent: queue for queue, intents in QUEUES.items() for intent in intents}

    def messages(file: str) -> Answers:
        with (public_data() / "banking77" / file).open(encoding="utf-8", newline="") as lines:
            rows = [row for row in csv.DictReader(lines) if row["category"] in queue_of]
        return {row["text"].strip(): queue_of[row["category"]] for row in rows}

    prompt = (
        f"Route the bank customer's message to one of these queues: {', '.join(QUEUES)}.\n"
        "Answer with the queue name only.\n"
    )
    app = {"model": f"local:{MODEL}", "system": "prompt.md", "labels": list(QUEUES)}
    known = _drawn(messages("train.csv"), cases)
    return Task(
        {"prompt.md": prompt}, app, "exact", known, _drawn(messages("test.csv"), unseen, known), 800
    )


def slots() -> Task:
    """Fills the slots of weather requests, as JSON in free text."""
    requests = {}
    for part in ("train", "validate"):
        path = public_data() / "snips" / f"{part}_GetWeather.json"
        for request in json.loads(path.read_text(encoding="utf-8"))["GetWeather"]:
            pieces = request["data"]
            filled = {p["entity"]: p["text"].strip() for p in pieces if "entity" in p}
            text = " ".join("".join(piece["text"] for piece in pieces).split())
            requests[text] = json.dumps(filled, ensure_ascii=False)
    prompt = (
        "Extract the slots that the weather request fills. Answer with one line of JSON, such as "
        '{"city": "Oslo", "timeRange": "tomorrow"}.\n'
    )
    app = {"model": f"local:{MODEL}", "system": "prompt.md", "max_tokens": 56}
    known = _drawn(requests, 160)
    return Task({"prompt.md": prompt}, app, "json_f1", known, _drawn(requests, UNSEEN, known))


def sums() -> Task:
    """Answers word problems in one short call. The app's code is what a search may edit."""
    lines = (public_data() / "gsm8k" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    problems = {
        row["question"].strip(): row["answer"].rpartition("####")[2].strip()
        for row in map(json.loads, lines)
        if len(row["question"]) <= 190
    }
    folder = Path(__file__).with_name("sums")
    files = {name: (folder / name).read_text(encoding="utf-8") for name in ("app.py", "llm.py")}
    app = {"python": "app.py:answer", "files": ["app.py"]}
    known = _drawn(problems, 160)
    return Task(files, app, "number", known, _drawn(problems, UNSEEN, known))


TASKS: dict[str, Callable[[], Task]] = {task.__name__: task for task in (routing, slots, sums)}
