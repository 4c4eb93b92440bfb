"""Banking77 (Casanueva et al., 2020; CC BY 4.0), with 24 of its intents grouped into 8 queues."""

import csv
import os
import random
from pathlib import Path
from typing import NamedTuple

MODEL = "HuggingFaceTB/SmolLM3-3B"
QUEUES = {
    "delivery": ("card_arrival", "card_delivery_estimate", "getting_spare_card"),
    "security": ("lost_or_stolen_card", "compromised_card", "lost_or_stolen_phone"),
    "disputes": ("transaction_charged_twice", "Refund_not_showing_up", "request_refund"),
    "cash": ("card_swallowed", "declined_cash_withdrawal", "wrong_amount_of_cash_received"),
    "transfers": ("pending_transfer", "failed_transfer", "cancel_transfer"),
    "funding": ("top_up_failed", "top_up_limits", "automatic_top_up"),
    "exchange": ("exchange_rate", "fiat_currency_support", "exchange_via_app"),
    "compliance": ("verify_my_identity", "verify_source_of_funds", "age_limit"),
}
PLAIN_PROMPT = (
    f"Route the bank customer's message to one of these queues: {', '.join(QUEUES)}.\n"
    "Answer with the queue name only.\n"
)
PER_QUEUE = {"train": 6, "heldout": 5, "sealed": 13}
MAX_CHARS = 120


class Ticket(NamedTuple):
    text: str
    queue: str
    split: str


def public_data() -> Path:
    if "EVALCLIMB_PUBLIC_DATA" not in os.environ:
        raise SystemExit("Set EVALCLIMB_PUBLIC_DATA to the folder of public data.")
    return Path(os.environ["EVALCLIMB_PUBLIC_DATA"]) / "datasets"


def tickets(seed: int) -> list[Ticket]:
    """Train and held-out come from the data set's train file, and sealed from its test file."""
    rng = random.Random(seed)
    chosen = []
    for file, splits in (("train.csv", ("train", "heldout")), ("test.csv", ("sealed",))):
        with (public_data() / "banking77" / file).open(encoding="utf-8", newline="") as lines:
            rows = [row for row in csv.DictReader(lines) if len(row["text"]) <= MAX_CHARS]
        places = [split for split in splits for _ in range(PER_QUEUE[split])]
        for queue, intents in QUEUES.items():
            texts = sorted({row["text"].strip() for row in rows if row["category"] in intents})
            drawn = zip(rng.sample(texts, len(places)), places, strict=True)
            chosen += [Ticket(text, queue, split) for text, split in drawn]
    return chosen
