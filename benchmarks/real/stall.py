"""How well SmolLM3-3B sorts planted failures that code cannot. The cases are model-written."""

import asyncio
from collections import Counter
from pathlib import Path

from benchmarks.real.banking_task import MODEL
from evalclimb.models.local.model import open_local
from evalclimb.proposers.brief import Example
from evalclimb.proposers.stall import question

PROMPT = """You answer questions for a shop.
Returns are accepted for 30 days. Delivery costs £4. We are closed on Sundays.
Never promise a discount.
"""
# An input, the app's answer and the expected one.
PLANTED = {
    "missing_guidance": [
        ("Do you ship to Norway?", "I don't know.", "Yes, for £15."),
        ("How long is the warranty?", "One year.", "Five years."),
        ("Do you take cheques?", "Yes.", "No."),
        ("Is there parking at the shop?", "I'm not sure.", "Yes, behind the building."),
    ],
    "guidance_not_followed": [
        ("How long do I have to return boots?", "14 days.", "30 days."),
        ("What does delivery cost?", "It is free.", "£4."),
        ("Are you open on Sunday?", "Yes, all day.", "No."),
        ("Can I have money off?", "Sure, I promise you 20% off.", "I can't promise that."),
    ],
    "grader_error": [
        ("How long is the return window?", "Thirty days.", "30 days."),
        ("How much is postage?", "Four pounds.", "£4."),
        ("Can I visit on Sunday?", "Sorry, we are closed then.", "No."),
        ("Which day are you shut?", "On Sundays.", "Sunday."),
    ],
    "ambiguous_case": [
        ("How much?", "How much for what?", "£4."),
        ("And the other one?", "Which one do you mean?", "30 days."),
        ("???", "How can I help?", "We are closed on Sundays."),
        ("Is it ok", "Could you say more?", "No."),
    ],
}


async def main() -> None:
    model = open_local(MODEL, Path())
    for cause, failures in PLANTED.items():
        examples = [
            Example(id="", input=asked, answer=answer, expected=expected)
            for asked, answer, expected in failures
        ]
        prompts = [question({"prompt.md": PROMPT}, example, 500) for example in examples]
        replies = await asyncio.gather(*map(model.complete, prompts))
        print(f"{cause}: {dict(Counter(reply.text for reply in replies))}")


if __name__ == "__main__":
    asyncio.run(main())
