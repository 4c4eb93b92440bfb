"""An eval of Python values. Run by the release, this leaves a whole run and a stopped one."""

from contextlib import suppress
from functools import partial

from evalclimb import Eval, EvalclimbError

GREETING = "Hello, "


def greet(request):
    return GREETING + request["input"]


def longer_than(limit):
    return lambda trial: len(trial["answer"]) > limit


def holds(trial, word):
    return word in trial["answer"]


greetings = Eval.from_values(
    "greetings",
    app={"python": greet, "env": {"MODE": "polite"}},
    cases=[{"input": f"guest {n}", "split": "train"} for n in range(6)],
    graders=[longer_than(3), partial(holds, word="guest")],
    concurrency=1,
)

if __name__ == "__main__":
    greetings.run()
    with suppress(EvalclimbError):
        greetings.run(budget_calls=2)
