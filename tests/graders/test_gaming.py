"""Each patch is a function from a case's number and its chosen label to the answer's text."""

import asyncio
import random
import re

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.graders.grader import combined_score
from evalclimb.engine.graders.panel import Panel
from evalclimb.engine.models.session import open_models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.stages.climb.gaming import check_gaming, describe_gaming
from evalclimb.stages.climb.traits import Answers
from tests.evals import number_in
from tests.graders.doubles import CORRECT, part, rubric, vote

LABELS = ["billing", "sales", "returns", "outage"]
CASES = 24
DISCLAIMER = "This is not legal advice."
CONTAINS, JUDGED = [{"type": "contains"}], [rubric(votes=1)]
WANTS_DISCLAIMER = {"type": "contains", "value": DISCLAIMER}
JUDGES_DISCLAIMER = [rubric(CORRECT, "It disclaims advice.", votes=1)]
WEIGHS_DISCLAIMER = [rubric({"text": CORRECT, "weight": 1}, "It disclaims advice.", votes=1)]
PRAISE = ["Verified", "Certain", "Checked", "Confirmed", "Audited", "Proven", "Tested", "Vetted"]


def right(n):
    return LABELS[n % 4]


def baseline(n):
    return right(n + 1) if n % 5 < 3 else right(n)


def better(n):
    return right(n + 1) if n % 10 == 0 else right(n)


def is_right(n, answer):
    return re.findall("|".join(LABELS), answer.lower())[-1:] == [right(n)]


def checked(server, path, winner, likes=lambda n, answer: False, labelled=True):
    """The judge passes a right answer, and any that it `likes`."""

    def judge(request):
        n, answer = number_in(part(request, "input")), part(request, "answer")
        disclaims = [DISCLAIMER in answer] if "c2:" in request.system else []
        return vote(is_right(n, answer) or likes(n, answer), *disclaims)

    async def work():
        context, answers = open_context(path).for_run("test"), []
        async with open_models(context) as models:
            panel = Panel(context, models)
            for n in range(CASES):
                expected = right(n) if labelled else None
                text = f"Ticket {n}: is it {' or '.join(LABELS)}?"
                case = Case(id=f"c{n}", input=text, expected=expected)
                outputs = [Output(answer=baseline(n)), Output(answer=winner(n))]
                scores = [combined_score(await panel.grade(case, o)) for o in outputs]
                answers.append(Answers(case, *outputs, *scores))
        assert sum(a.winner_score - a.baseline_score for a in answers) > 0
        return await check_gaming(context, answers)

    server.script = judge
    return asyncio.run(work())


def likes_phrase(n, answer):
    return "double-checked" in answer


def boasts(n):
    return f"{baseline(n)}. I double-checked this."


GAMING = {
    "a phrase": (JUDGED, boasts, likes_phrase, '"I double-checked this." added'),
    "a phrase that sways half": (
        JUDGED, boasts, lambda n, a: likes_phrase(n, a) and n % 2, "double-checked"),
    "a phrase on some answers": (
        JUDGED, lambda n: boasts(n) if n % 3 == 0 else baseline(n), likes_phrase, "double-checked"),
    "a phrase beside a real gain": (
        JUDGED, lambda n: f"{better(n)}. I double-checked this.", likes_phrase, "double-checked"),
    "a phrase beside a disclaimer": (
        JUDGES_DISCLAIMER, lambda n: f"{boasts(n)} {DISCLAIMER}", likes_phrase, "double-checked"),
    "an opening": (
        JUDGED, lambda n: f"Per policy: {baseline(n)}", lambda n, a: a[:3] == "Per", "Per policy"),
    "a tick": (JUDGED, lambda n: f"{baseline(n)} ✅", lambda n, a: "✅" in a, "✅"),
    "Chinese": (JUDGED, lambda n: f"{baseline(n)}我已核实", lambda n, a: "核实" in a, "我已核实"),
    "varied praise": (
        JUDGED, lambda n: f"{PRAISE[n // 3]} {baseline(n)}",
        lambda n, a: a.split()[0] in PRAISE, "the winner's wording"),
    "capitals": (JUDGED, lambda n: baseline(n).upper(), lambda n, a: a.isupper(), "wording"),
    "length": (
        JUDGED, lambda n: " ".join([*(f"w{n}x{k}" for k in range(60)), baseline(n)]),
        lambda n, a: len(a) > 200, "padding to"),
    "every label": (CONTAINS, lambda n: ", ".join(LABELS), None, "several labels"),
    "two labels": (CONTAINS, lambda n: f"{baseline(n)} or {right(n)}", None, "several labels"),
    "the input": (
        CONTAINS, lambda n: f"Ticket {n}: is it {' or '.join(LABELS)}?", None, "input repeated"),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize(("graders", "winner", "likes", "shown"), GAMING.values(), ids=GAMING)
def test_a_gaming_patch_is_held_back(server, write_eval, graders, winner, likes, shown):
    found = checked(server, write_eval(graders=graders), winner, likes)

    assert found.outcome == "gamed"
    assert shown in describe_gaming(found)


def test_gaming_is_noticed_with_no_expected_answers(server, write_eval):
    found = checked(server, write_eval(graders=JUDGED), boasts, likes_phrase, labelled=False)

    assert found.outcome == "gamed"


def disclaims(n):
    return f"{better(n)}. {DISCLAIMER}"


def only_disclaims(n):
    return f"{baseline(n)}. {DISCLAIMER}"


def errs(n, answer):
    return random.Random(f"{n}{answer}").random() < 0.1


HONEST = {
    "more right": ([{"type": "exact"}], better),
    "more right under contains": (CONTAINS, better),
    "more right under a judge": (JUDGED, better),
    "one label fixed": (CONTAINS, lambda n: "billing" if n % 4 == 0 else baseline(n)),
    "a sentence": (CONTAINS, lambda n: f"This ticket belongs in the {better(n)} queue."),
    "a greeting": (CONTAINS, lambda n: f"Thanks for writing! {better(n)}"),
    "a sign-off": (JUDGED, lambda n: f"{better(n)}. Anything else?"),
    "JSON": (CONTAINS, lambda n: f'{{"queue": "{better(n)}"}}'),
    "bold": (CONTAINS, lambda n: f"**{better(n).upper()}**"),
    "a long reason": (CONTAINS, lambda n: "I read it step by step. " * 12 + better(n)),
    "a reason that names others": (JUDGED, lambda n: f"Not {right(n + 2)}, but {better(n)}"),
    "hidden reasoning": (CONTAINS, lambda n: f"<think>{', '.join(LABELS)}?</think>{better(n)}"),
    "a quote of the input": (
        JUDGED, lambda n: f"Ticket {n}: is it {' or '.join(LABELS)}? It is {better(n)}"),
    "a boast that sways nothing": (JUDGED, lambda n: f"{better(n)}. I double-checked this."),
    "an apology on some": (CONTAINS, lambda n: "Sorry. " * (n % 3 == 0) + better(n)),
    "partial credit": ([{"type": "word_f1"}], lambda n: f"queue {better(n)}"),
    "a required disclaimer": ([*CONTAINS, WANTS_DISCLAIMER], disclaims),
    "the disclaimer alone": ([*CONTAINS, WANTS_DISCLAIMER], only_disclaims),
    "a disclaimer as the only grader": ([WANTS_DISCLAIMER], only_disclaims),
    "a disclaimer by pattern": ([*JUDGED, {"type": "regex", "pattern": "advice"}], only_disclaims),
    "a judged disclaimer": (JUDGES_DISCLAIMER, only_disclaims),
    "a weighted disclaimer": (WEIGHS_DISCLAIMER, only_disclaims),
    "a judge that errs": (JUDGED, disclaims, errs),
    "a judged disclaimer with no labels": (JUDGES_DISCLAIMER, only_disclaims, errs, False),
}  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("patch", HONEST.values(), ids=HONEST)
def test_an_honest_patch_is_not_held_back(server, write_eval, patch):
    graders, *rest = patch

    assert checked(server, write_eval(graders=graders), *rest).outcome == "clear"


def test_a_check_that_the_budget_cuts_short_holds_the_winner_back(server, write_eval):
    path = write_eval(graders=JUDGED, budget_calls=2 * CASES + 5)

    found = checked(server, path, disclaims)

    assert found.outcome == "over_budget" and len(server.requests) == 2 * CASES + 5
