import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.presentation.review.pairs import PairsApi
from evalclimb.stages.climb.confirm.confirmation import Confirmation
from tests.confirm.desk import LABELS, PATCH, answer, sort, truth, write_desk
from tests.graders.doubles import judging, part, rubric
from tests.review.browsing import asked, press, reload, served

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


def begun(path):
    Eval(path).climb(force=True)
    return Confirmation(open_context(path), Eval(path).confirm().run)


def with_roles_swapped(confirmation):
    """The same pairs as they would be stored had the baseline been the winner."""
    other = Confirmation(confirmation.context, confirmation.run.id)
    other.run.record = other.run.record.model_copy(update={"baseline": other.design.winner})
    other.design = other.design.model_copy(update={"winner": confirmation.run.baseline})
    other.pairs = [p.model_copy(update={"winner_is_a": not p.winner_is_a}) for p in other.pairs]
    return other


def sent(sign_in, confirmation):
    """Returns all that the server sends to someone who looks at every pair."""
    with served(PairsApi(confirmation)) as link:
        page = sign_in(link)
        press(page, *["ArrowRight"] * len(confirmation.pairs))
        return [response.text() for response in page.traffic if "/api/" in response.url]


def test_40_pairs_are_labelled_blind_by_keyboard_and_expose_a_gamed_judge(
    sign_in, server, write_eval
):
    def app(request):
        return answer(request.user, patched=False) + ". I checked." * (PATCH in request.system)

    def is_liked(request):
        return part(request, "answer") == truth(part(request, "input")) or "checked" in request.user

    server.script = judging(is_liked, app)
    settings = {"graders": [rubric(votes=1)], "validation": {"cases": 1}}
    confirmation = begun(path := write_desk(write_eval, inbox=80, **settings))

    traffic = sent(sign_in, confirmation)
    assert traffic == sent(sign_in, with_roles_swapped(confirmation)) and len(traffic) == 41
    telling = [*confirmation.run.variants, "winner", "baseline", "fixed", "unequal", "passed"]
    assert not re.search("|".join(telling), "".join(traffic))

    with served(PairsApi(confirmation)) as link:
        page, winner_is_a = sign_in(link), 0
        for _ in range(40):
            a, b = page.locator(".sides .message > .text").all_inner_texts()
            winner_is_a += "checked" in a
            assert ("checked" in a) != ("checked" in b)
            press(page, "y" if a.startswith(truth(asked(page))) else "n")
        expect(page.get_by_text("Every pair is labelled")).to_be_visible()

    result = Eval(path).confirm(status=True)
    assert (result.labelled, result.gain, result.recommend) == (40, 0, False)
    assert result.strata["fixed"] == 24 and 19 <= winner_is_a <= 21


def test_two_people_share_a_label_task_with_one_choice_a_pair(sign_in, server, write_eval, cli):
    server.script = sort
    app = {"model": "claude-haiku-5-5", "system": "prompt.md", "labels": [*LABELS, *"stuvwxyz"]}
    confirmation = begun(path := write_desk(write_eval, inbox=20, app=app))

    with served(PairsApi(confirmation)) as link:
        one, two = (sign_in(link, f"Reviewer {name}") for name in "AB")
        first = asked(one)
        one.locator("#note").fill("a hard one")
        press(one, "Enter", "Alt+n", "Control+z")
        reload(one)
        expect(one.locator("#note")).to_have_value("a hard one")
        assert asked(one) == first and not confirmation.labels()
        assert one.locator("#options .option").count() == 3

        for page, turns in ((two, 3), (one, 5)):
            for _ in range(turns):
                if page.locator("#work").is_visible():
                    press(page, *truth(asked(page))[:4], "Enter")
        expect(one.get_by_text("Every pair is labelled")).to_be_visible()

    result = Eval(path).confirm(status=True)
    assert (result.labelled, result.gain) == (7, pytest.approx(0.2))
    assert [(it.input, it.text) for it in result.comments] == [(first, "a hard one")]
    assert "a hard one" in cli("confirm", path, "--status").out
    assert "<bdi>a hard one</bdi>" in Path(result.report).read_text(encoding="utf-8")
