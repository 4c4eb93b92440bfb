"""The scripted app and judge of the released store's eval."""

import re

JUDGE = "claude-sonnet-5-6"


def script(request):
    return judge(request) if request.model == JUDGE else app(request)


def app(request):
    """Even cases pass, and so do those that end in a digit which the prompt names."""
    part, number = request.user.split()
    passes = int(number) % 2 == 0 or number[-1] in request.system
    return f"code-{part}-{number}" if passes else "no idea"


def judge(request):
    code = re.search(r"code-(\w+)-(\d+)", request.user)
    met = code and re.search(rf"\b{code[1]} {code[2]}\b", request.user)
    return {"c1": {"evidence": "", "verdict": "yes" if met else "no"}}
