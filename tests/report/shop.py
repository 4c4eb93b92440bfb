"""A scripted support agent with long replies, a guardrail and a judge. No model is involved."""

import json
import random
import re

from tests.report.helpdesk import PROPOSER, SPLITS, WORDS
from tests.scripted import Say

APP, SMALL, JUDGE = "claude-opus-5-6", "claude-haiku-5-5", "claude-sonnet-5-6"
PROMPT = "You answer the customers of a shop.\nBe polite, and keep to the policy.\n"
HELP, PROMISE, THINK = "Offer a refund.", "Promise a date.", "Think at length."
OPENING = "Thank you for writing to us, and we are sorry to hear of the trouble you have had. " * 4
POLITE = "The reply thanks the customer and apologises."
RUBRIC = {
    "type": "rubric",
    "model": JUDGE,
    "votes": 1,
    "criteria": [{"name": "polite", "text": POLITE}, "The reply offers a refund."],
}
REFUND = {"type": "contains"}
NO_PROMISE = {"type": "regex", "name": "no_promise", "pattern": "guarantee", "negate": True}


def write_shop(folder, count=48, lines=(), must_pass=(), graders=(REFUND,), **sections):
    def case(n):
        return {
            "input": f"#{n} " + " ".join(random.Random(n).sample(WORDS.split(), 7)),
            "expected": "a refund",
            "split": SPLITS[n % 3],
            "tags": [("email", "chat")[n % 2]],
            "must_pass": n in must_pass,
        }

    folder.mkdir(exist_ok=True)
    (folder / "cases.json").write_text(json.dumps([case(n) for n in range(count)]))
    (folder / "prompt.md").write_text(PROMPT)
    (folder / "proposer.py").write_text(PROPOSER.format(lines=list(lines)))
    climb = {"min_gain": 0.45, "drafts": 1, "proposer": {"python": "proposer.py:propose"}}
    spec = {
        "name": "scripted-shop",
        "app": {"model": APP, "system": "prompt.md"},
        "cases": [{"path": "cases.json"}],
        "graders": graders,
        "repeats": 1,
        "prices": {
            model: {"input": price, "output": 5 * price}
            for model, price in ((APP, 10), (JUDGE, 3), (SMALL, 1))
        },
    }
    sections["climb"] = climb | sections.get("climb", {})
    (folder / "eval.yaml").write_text(json.dumps(spec | sections))
    return folder / "eval.yaml"


def agent(request):
    """Helps a quarter of the customers, or most if told to. A promise replaces help for #0."""
    if request.model == JUDGE:
        offers = "send you a refund" in request.user
        return {
            "c1": {"evidence": "we are sorry", "verdict": "yes", "reason": "It apologises."},
            "c2": {"evidence": "", "verdict": "yes" if offers else "no", "reason": "I looked."},
        }
    number, prompt = int(re.match(r"#(\d+)", request.user)[1]), request.system
    helps = number % 4 < (3 if HELP in prompt else 1)
    helps &= not (request.model == SMALL and number % 8 != 0 and HELP not in prompt)
    helps &= not (request.model == SMALL and number % 8 == 1)
    helps |= PROMISE in prompt and number % 8 == 3
    helps &= not (PROMISE in prompt and number == 0)
    reply = OPENING + ("We will send you a refund." if helps else "Please write again next week.")
    if PROMISE in prompt and number % 2 == 0:
        reply += " We guarantee it by Friday."
    return Say(reply, usage={"input_tokens": 400 if THINK in prompt else 100, "output_tokens": 0})
