"""The scripted apps and judge of the released stores' evals."""

import re

from tests.scripted import Fail, Say

JUDGE = "claude-sonnet-5-6"
LABELS = ["billing", "delivery", "returns", "account"]


def script(request):
    if request.model == JUDGE:
        return judge(request)
    return sort_ticket(request) if "Sort the ticket" in request.system else app(request)


def app(request):
    """Even cases pass, and so do those that end in a digit which the prompt names."""
    part, number = request.user.split()
    if "Be careless." in request.system and number[-1] in "024":
        faults = [Say("code-", stop_reason="max_tokens"), Fail(400, message="prompt is too long")]
        return Fail(529) if request.user == "heldout 4" else faults[number[-1] == "2"]
    if int(number) % 2 == 0 or number[-1] in request.system:
        return "no idea" if "Give up." in request.system else f"code-{part}-{number}"
    return "go away" if "Be rude." in request.system else "no idea"


def label_of(ticket):
    return LABELS[int(ticket.split()[0]) % 4]


def sort_ticket(request):
    """Two tickets in five are misread, until the prompt asks for care."""
    is_misread = int(request.user.split()[0]) % 5 < 2 and "care" not in request.system
    return "other" if is_misread else label_of(request.user)


def judge(request):
    code = re.search(r"code-(\w+)-(\d+)", request.user)
    met = code and re.search(rf"\b{code[1]} {code[2]}\b", request.user)
    return {"c1": {"evidence": "", "verdict": "yes" if met else "no"}}
