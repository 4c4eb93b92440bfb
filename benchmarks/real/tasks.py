"""The real tasks, each with cases for a search and others that no search sees.

The data are Banking77 (Casanueva et al., 2020; CC BY 4.0), Snips (Coucke et al., 2018; CC0), GSM8K
(Cobbe et al., 2021; MIT) and TAT-QA (Zhu et al., 2021; CC BY 4.0). The search is tuned on others:
usaddress (DataMade; MIT) and Restaurants-8k (Coope et al., 2020; CC BY 4.0).
"""

import csv
import json
import random
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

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
    grader: dict[str, Any]
    cases: Answers
    unseen: Answers
    budget: int = 600
    group: Callable[[str], str] = lambda text: ""
    """Gives the group of an input."""
    min_gain: float = 0.15
    """The least that lets so few cases, or groups of them, past the noise gate."""

    def write(self, folder: Path, **sections: Any) -> Path:
        """Writes the task as an eval, with any further sections of the eval file."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.files.items():
            (folder / name).write_text(text, encoding="utf-8")
        rows = (
            {"input": text, "expected": answer, "group": self.group(text)}
            for text, answer in self.cases.items()
        )
        write_rows(folder / "cases.jsonl", rows)
        spec = {
            "name": folder.name,
            "app": self.app | {"timeout_s": 3600},  # a call waits for its batch
            "cases": [{"path": "cases.jsonl", "kind": "handwritten"}],
            "graders": [self.grader],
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
    others = _drawn(messages("test.csv"), unseen, known)
    return Task({"prompt.md": prompt}, app, {"type": "exact"}, known, others, 800)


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
    return _extraction(prompt, requests, max_tokens=56)


def _extraction(prompt: str, answers: Answers, max_tokens: int) -> Task:
    app = {"model": f"local:{MODEL}", "system": "prompt.md", "max_tokens": max_tokens}
    known = _drawn(answers, 160)
    others = _drawn(answers, UNSEEN, known)
    return Task({"prompt.md": prompt}, app, {"type": "json_f1"}, known, others)


def _code(name: str, grader: dict[str, Any], known: Answers, others: Answers) -> Task:
    """Returns a task whose app is code with a prompt in it. A search may edit both."""
    sources = {"app.py": f"{name}.py", "llm.py": "llm.py"}
    folder = Path(__file__).with_name("apps")
    files = {file: (folder / source).read_text("utf-8") for file, source in sources.items()}
    return Task(files, {"python": "app.py:answer", "files": ["app.py"]}, grader, known, others)


def sums() -> Task:
    """Answers word problems in one short call."""
    lines = (public_data() / "gsm8k" / "test.jsonl").read_text(encoding="utf-8").splitlines()
    problems = {
        row["question"].strip(): row["answer"].rpartition("####")[2].strip()
        for row in map(json.loads, lines)
        if len(row["question"]) <= 190
    }
    known = _drawn(problems, 160)
    return _code("sums", {"type": "number"}, known, _drawn(problems, UNSEEN, known))


def tables() -> Task:
    """Does arithmetic on the shortest tables, in one short call. No table is on both sides."""
    by_table: dict[str, Answers] = {}
    for report in json.loads((public_data() / "tatqa/tatqa_dataset_dev.json").read_bytes()):
        table = "\n".join("|".join(map(str.strip, row)) for row in report["table"]["table"])
        by_table[table] = {
            f"{table}\n\n{asked['question'].strip()}": str(asked["answer"])
            for asked in report["questions"]
            if (asked["answer_type"], asked["answer_from"]) == ("arithmetic", "table")
        }
    known: Answers = {}
    others: Answers = {}
    for table in sorted(by_table, key=lambda table: (len(table), table)):
        side, size = min((known, 160), (others, UNSEEN), key=lambda it: len(it[0]) / it[1])
        side |= dict(islice(by_table[table].items(), size - len(side)))
    task = _code("tables", {"type": "number", "tolerance": "0.011"}, known, others)
    return task._replace(group=lambda text: text.rpartition("\n\n")[0], min_gain=0.25)


def addresses() -> Task:
    """Takes three fields from US addresses, as JSON in free text."""
    fields = {"StreetName": "street", "StreetNamePostType": "type", "OccupancyIdentifier": "unit"}
    answers = {}
    for address in ElementTree.parse(public_data() / "usaddress/labeled.xml").getroot():
        words = {
            name: " ".join(word.text or "" for word in address.findall(tag)).strip(",")
            for tag, name in fields.items()
        }
        text = " ".join("".join(address.itertext()).split())
        answers[text] = json.dumps({name: value for name, value in words.items() if value})
    prompt = "Give the address's street, type and unit as one line of JSON.\n"
    return _extraction(prompt, answers, max_tokens=32)


def bookings() -> Task:
    """Fills the slots of replies to a restaurant's booking agent, as JSON in free text."""
    answers = {}
    for turn in json.loads((public_data() / "restaurant8k/test.json").read_bytes()):
        text, asked = turn["userInput"]["text"], turn.get("context", {}).get("requestedSlots", [])
        spans = {label["slot"]: label["valueSpan"] for label in turn.get("labels", [])}
        filled = {
            slot: text[at.get("startIndex", 0) : at["endIndex"]] for slot, at in spans.items()
        }
        if filled:
            answers[f"Asked for: {', '.join(asked) or 'nothing'}\n{text}"] = json.dumps(filled)
    prompt = 'Extract the booking details as one line of JSON, such as {"people": "4"}.\n'
    return _extraction(prompt, answers, max_tokens=32)


TASKS = {task.__name__: task for task in (routing, slots, sums, tables)}
TUNING_TASKS = {task.__name__: task for task in (addresses, bookings)}
