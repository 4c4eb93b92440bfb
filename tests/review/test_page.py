import json
import os
import re
import signal
import subprocess
import sys
from itertools import product
from urllib.error import HTTPError
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from evalclimb.engine.dataset.admit import admit
from evalclimb.presentation.review.server import ReviewApi
from evalclimb.stages.cases.review.queue import ReviewQueue
from evalclimb.stages.cases.review.status import review_status
from tests.evals import odd_rows
from tests.graders.doubles import built, rubric
from tests.review.browsing import asked, press, reload, served, settle
from tests.review.conversations import chat, logged_eval, order_chat

pytestmark = pytest.mark.slow
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'
THINGS = ["card", "top_up", "transfer", "refund", "pin", "cash", "cheque_or_cash_deposit"]
TROUBLES = ["arrival", "failed", "pending", "fee", "limit", "declined", "reverted", "blocked"]
TROUBLES += ["lost", "wrong_amount", "balance_not_updated_after"]
INTENTS = [f"{thing}_{trouble}" for thing, trouble in product(THINGS, TROUBLES)]
PHONE = {"viewport": {"width": 360, "height": 720}, "is_mobile": True, "has_touch": True}


@pytest.fixture
def queue(write_eval):
    return ReviewQueue(built(write_eval(odd_rows(6))))


def stored(queue, name="Reviewer A"):
    """Read afresh from the store, by input."""
    answers = ReviewQueue(queue.context).answers_of(name)
    return {queue.cases[question.case_id].input: review for question, review in answers.items()}


def dispute(queue, *positions):
    for question in (queue.in_order()[at] for at in positions):
        queue.save([queue.review(f"Reviewer {name}", question, True, name) for name in "BC"])


def logged(write_eval, messages, **sections):
    files = {"log.jsonl": json.dumps({"messages": messages, "part": "train"})}
    cases = [{"path": "log.jsonl", "split": "part", "turn": "last"}]
    graders = [rubric("It gives a date.")]
    return ReviewQueue(built(write_eval(files=files, cases=cases, graders=graders, **sections)))


def test_two_reviewers_at_once_dispute_a_case_and_settle_it(sign_in, write_eval):
    texts = [MARKUP, "Where is my parcel?", "I was charged twice."]
    context = built(write_eval([{"text": text, "answer": "billing"} for text in texts]))
    queue = ReviewQueue(context)

    def running():
        return {
            case.input: case.expected
            for case in admit(context.eval_file, context.history, queue.cases.values())
        }

    with served(ReviewApi(queue)) as link:
        one, two = (sign_in(link, f"Reviewer {name}") for name in "AB")
        seen = []
        for _ in texts:
            seen.append(asked(one))
            assert not one.locator("#reading img, #reading script, #reading b").count()
            press(one, "y")
            assert asked(two) == seen[-1] and not two.locator("[aria-pressed=true]").count()
            if "parcel" in seen[-1]:
                press(two, "e")
                two.keyboard.type("delivery")
            press(two, "Enter" if "parcel" in seen[-1] else "y")
        expect(two.get_by_text("Everything is saved")).to_be_visible()
        assert sorted(seen) == sorted(texts) and one.title() == "Review: test"
        assert all(response.url.startswith(link.partition("?")[0]) for response in one.traffic)
    assert set(running()) == {MARKUP, "I was charged twice."}

    settling = ReviewQueue(context, settling=True)
    with served(ReviewApi(settling)) as link:
        one = sign_in(link)
        expect(one.locator("#options")).to_contain_text("2delivery")
        assert "Reviewer B" not in one.content()
        press(one, "2")
        expect(one.get_by_text("Nothing is disputed")).to_be_visible()
    assert running()["Where is my parcel?"] == "delivery"
    assert review_status(settling).cases["trusted"] == 3


def test_one_of_77_labels_takes_a_few_letters_and_enter(sign_in, write_eval):
    app = {"model": "claude-haiku-5-5", "labels": INTENTS}
    queue = ReviewQueue(built(write_eval(odd_rows(4, answer="pin_lost"), app=app)))
    meant = {"card arr": "card_arrival", "Topup FEE": "top_up_fee", "cheq bal": INTENTS[-1]}
    meant["pending pin"] = "pin_pending"

    with served(ReviewApi(queue)) as link:
        page, wanted = sign_in(link), {}
        rows = page.get_by_role("option")
        assert rows.all_inner_texts() == INTENTS and len(INTENTS) == 77
        assert rows.evaluate_all("rows => rows.every(row => row.scrollWidth <= row.clientWidth)")
        press(page, *"rcash", "Enter")
        expect(page.get_by_text("No label has those letters")).to_be_visible()
        press(page, "Escape")
        for typed, label in meant.items():
            wanted[asked(page)] = label
            press(page, *typed, "Enter")
        press(page, "Control+z")
        expect(page.locator("#tab-cases")).to_have_text("Cases 3 of 4 done")
        wanted[asked(page)] = "pin_lost"
        press(page, "Alt+y")
        expect(page.locator("#problem")).to_be_hidden()

    assert {text: review.answer for text, review in stored(queue).items()} == wanted


def test_among_many_labels_no_slip_of_the_hand_is_saved(sign_in, write_eval):
    rows = [{"text": f"Ticket {n}", "answer": INTENTS[n % 12]} for n in range(24)]
    queue = ReviewQueue(built(write_eval(rows, build={"near_duplicates": False})))

    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        first = asked(page)
        press(page, *"card arr", "Enter", "Enter")
        for slip in ("?", "card arrivla", "card", "rriv"):
            press(page, *slip, "Enter", "Enter", "Escape")
        assert {text: it.answer for text, it in stored(queue).items()} == {first: "card_arrival"}

        second = asked(page)
        press(page, *"brand new", "ArrowDown", "Enter")
    assert stored(queue)[second].answer == "brand new"


def test_with_the_server_down_nothing_chosen_or_typed_is_lost(sign_in, write_eval):
    queue = ReviewQueue(built(write_eval(odd_rows(5))))

    def while_down(*keys):
        page.route("**/api/*", lambda route: route.abort())
        press(page, *keys)
        expect(page.get_by_role("alert")).to_contain_text("Your answer is not saved yet.")
        page.unroute("**/api/*")

    with served(ReviewApi(queue)) as link:
        page, wanted = sign_in(link), {}
        wanted[asked(page)] = None
        while_down("n", "ArrowRight")
        press(page, "ArrowRight")

        wanted[asked(page)] = "edited"
        while_down("e", *"old", "Enter")
        page.locator("#typed").fill("edited")
        page.get_by_role("button", name="Retry").click()
        settle(page)

        wanted[asked(page)] = "reloaded"
        while_down("e", *"reloaded", "Enter")
        page.reload()
        expect(page.locator("#place")).to_have_text("Case 4 of 5")
        assert {text: review.answer for text, review in stored(queue).items()} == wanted

        press(page, "e", *"half a tho", "Escape", "ArrowRight")
        expect(page.locator("#saved")).to_contain_text("not saved yet")
        press(page, "y", "Enter")
        reload(page)
        expect(page.locator("#typed")).to_be_visible()
        expect(page.locator("#typed")).to_have_value("half a tho")


def test_a_dispute_shows_the_given_answers_under_fixed_keys(sign_in, write_eval):
    labels = ["billing", "delivery", "returns"]
    app = {"model": "claude-haiku-5-5", "labels": labels}
    rows = [{"text": f"Ticket {n}", "answer": "billing", "said": "returns"} for n in "AB"]
    files = {"rows.jsonl": "\n".join(json.dumps(row | {"part": "train"}) for row in rows)}
    columns = {"input": "text", "expected": "answer", "logged": "said", "split": "part"}
    path = write_eval(files=files, cases=[{"path": "rows.jsonl", **columns}], app=app)
    queue = ReviewQueue(built(path))
    for question, other in zip(queue.in_order(), labels[1:], strict=False):
        said = {"Reviewer B": "billing", "Reviewer C": other}
        queue.save([queue.review(name, question, True, label) for name, label in said.items()])

    with served(ReviewApi(ReviewQueue(queue.context, settling=True))) as link:
        page, settled = sign_in(link), {}
        for key, given, other in (("2", "2delivery", "3returns"), ("3", "3returns", "2delivery")):
            parts = ["What reviewers answered", "1billing", given, "Or another answer", other]
            expect(page.locator("#options")).to_contain_text("".join(parts))
            settled[asked(page)] = given[1:]
            press(page, key)

    with served(ReviewApi(ReviewQueue(queue.context))) as link:
        page = sign_in(link)
        page.locator("#tab-outputs").click()
        expect(page.locator("#place")).to_contain_text("Is this true")
        expect(page.locator("#reference .text")).to_have_text(settled[asked(page)])


def test_a_name_with_a_joiner_and_a_hebrew_keyboard_work(sign_in, queue):
    name = "\u0d05\u0d28\u0d3f\u0d32\u0d4d\u200d"

    with served(ReviewApi(queue)) as link:
        page = sign_in(link, name)
        for key, code in (("\u05d8", "KeyY"), ("\u05de", "KeyN"), ("\u05de", "KeyN")):
            page.dispatch_event("body", "keydown", {"key": key, "code": code})
            settle(page)
        page.dispatch_event("body", "keydown", {"key": "\u05d5", "code": "KeyU"})
        settle(page)

    assert [review.verdict for review in stored(queue, name).values()] == [True, False]


def test_a_double_click_gives_one_answer(sign_in, queue):
    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        page.get_by_role("button", name="this answer is right").hover()
        for count in (1, 2):  # the next case is on screen before the second click
            page.mouse.down(click_count=count)
            page.mouse.up(click_count=count)
            settle(page)
        expect(page.locator("#place")).to_have_text("Case 2 of 6")

    assert len(stored(queue)) == 1


def test_a_comment_is_kept_with_or_without_an_answer(sign_in, queue):
    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        first, note = asked(page), page.locator("#note")
        note.fill("not sure yet")
        page.get_by_role("button", name="Skip").click()
        settle(page)
        expect(note).to_have_value("")
        press(page, "ArrowLeft")
        expect(note).to_have_value("not sure yet")
        assert not stored(queue)

        press(page, "y", "ArrowLeft")
        note.fill("sure now")
        reload(page)
        expect(note).to_have_value("sure now")

    assert (stored(queue)[first].verdict, stored(queue)[first].note) == (True, "sure now")


def test_a_reload_keeps_the_order_and_the_place_whatever_others_say(sign_in, queue):
    def walk(page):
        for _ in range(6):
            yield asked(page)
            press(page, "ArrowRight")

    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        before = list(walk(page))
        press(page, *["ArrowLeft"] * 3)
        dispute(queue, 4, 5)
        reload(page)

        assert asked(page) == before[3]
        press(page, *["ArrowLeft"] * 3)
        assert list(walk(page)) == before and "disput" not in page.inner_text("body").lower()


def test_settling_says_what_is_still_disputed_and_undoes_one_step(sign_in, queue, prefect, cli):
    dispute(queue, 0, 1, 2)
    settling = ReviewQueue(queue.context, settling=True)

    with served(ReviewApi(settling)) as link:
        page, texts = sign_in(link), []
        for keys in (["3"], ["n"], ["ArrowRight"]):  # a majority, a third opinion, a skip
            texts.append(asked(page))
            press(page, *keys)
        expect(page.get_by_role("heading", name="2 are still disputed")).to_be_visible()
        assert page.locator("#disputes button").all_inner_texts() == texts[1:]
        expect(page.locator("#tab-cases")).to_have_text("Disputes 1 of 3 settled")

        press(page, "u")
        assert asked(page) == texts[2] and len(stored(queue)) == 2
        reload(page)
        press(page, "u")
        assert asked(page) == texts[1] and list(stored(queue)) == texts[:1]

    with served(ReviewApi(ReviewQueue(queue.context))) as link:
        press(sign_in(link), "u")
    status = cli("review", queue.context.eval_file.path, "--status").out
    assert "1 trusted, 2 disputed" in status and status.count("B / C") == 2
    assert all(f"Disputed: {q.case_id}" in status for q in queue.in_order()[1:3])


@pytest.mark.parametrize("labels", [INTENTS, []], ids=["labels", "free text"])
def test_a_case_with_no_label_asks_for_one(sign_in, write_eval, labels):
    app = {"model": "claude-haiku-5-5", "labels": labels}
    queue = ReviewQueue(built(write_eval(odd_rows(1, answer=""), app=app)))

    with served(ReviewApi(queue)) as link:
        for name in "AB":
            page = sign_in(link, name)
            assert page.locator("#options button").count() == 1  # only that it is unclear
            press(page, "Enter")
            assert not stored(queue, name)
            press(page, *"card_lost", "Enter")

    assert [
        case.expected
        for case in admit(queue.context.eval_file, queue.context.history, queue.cases.values())
    ] == ["card_lost"]


def test_a_long_conversation_reads_as_one_from_its_start(sign_in, write_eval):
    function = {"name": "find_order", "arguments": '{"order_id": 12345678901234567890}'}
    found = {"status": "shipped", "items": [{"item_name": MARKUP}]}
    earlier = [
        {"role": role, "content": f"{role} says {n}"}
        for n, role in enumerate(["user", "assistant"] * 8)
    ]
    messages = [
        *earlier,
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
        {"role": "tool", "tool_call_id": "1", "content": json.dumps(found)},
        {"role": "assistant", "content": "It left today."},
    ]
    queue = logged(write_eval, messages)

    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        press(page, "y", "Enter")
        expect(page.get_by_text("user says 0")).to_be_in_viewport()
        said = page.locator(".message > .text").all_inner_texts()
        assert said == [m["content"] for m in messages if m["role"] != "tool" and "content" in m]
        press(page, "j")
        expect(page.get_by_text("It left today.")).to_be_in_viewport()
        tool = page.locator(".judged .tool")
        assert tool.locator("dt").all_inner_texts() == ["order id", "status", "items", "item name"]
        assert MARKUP in tool.inner_text() and "{" not in tool.inner_text()

        press(page, "y", "n", "u")
        expect(page.locator("#question")).to_have_text("It gives a date.")
        expect(page.locator("#tab-outputs")).to_have_text("Replies 1 of 2 done")


def test_a_stopped_server_gives_one_true_message_and_a_retry(sign_in, queue):
    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        press(page, "y")
        second = asked(page)
    press(page, "n")

    expect(page.get_by_role("alert")).to_contain_text("Your answer is not saved yet.")
    assert "Saved" not in page.inner_text("body") and len(stored(queue)) == 1

    with served(ReviewApi(ReviewQueue(queue.context))) as again:
        page.route("**/api/question", lambda route: route.abort(), times=1)
        press(page, "Enter")
        expect(page.get_by_role("alert")).to_contain_text("Your answer is saved, but the next")
        page.get_by_role("button", name="Retry").click()
        expect(page.locator("#place")).to_have_text("Case 3 of 6")
        expect(page.get_by_role("alert")).to_be_hidden()
    assert again == link and stored(queue)[second].verdict is False
    assert len(ReviewQueue(queue.context).reviews) == 2


def test_a_phone_shows_each_paragraph_in_its_own_direction(sign_in, write_eval):
    text = "Order A-17 is late.\nמה המצב?\nأين طلبي؟"
    messages = [{"role": "user", "content": text}, {"role": "assistant", "content": "Soon."}]
    queue = logged(write_eval, messages, name="customer-support-triage-for-the-whole-of-europe")

    with served(ReviewApi(queue)) as link:
        page = sign_in(link, "A reviewer with rather a long name", **PHONE)
        lines = page.locator("#input .text > div")
        directions = lines.evaluate_all("all => all.map(it => getComputedStyle(it).direction)")
        parts = page.locator("header :is(strong, button, bdi):visible, footer button:visible")
        boxes = [part.bounding_box() for part in parts.all()]

        assert directions == ["ltr", "rtl", "rtl"]
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert all(0 <= b["x"] <= 360 - b["width"] and b["height"] < 44 for b in boxes)
        assert page.locator("header").bounding_box()["height"] < 110


def test_the_command_prints_its_link_and_ends_with_the_status_on_ctrl_c(prefect, write_eval):
    command = [sys.executable, "-m", "evalclimb", "review", write_eval(), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, env=os.environ | {"PREFECT_API_URL": prefect}, **pipes) as child:
        try:
            link = next(line.split()[-1] for line in child.stderr if "Review page:" in line)
            with pytest.raises(HTTPError, match="403"):
                build_opener(ProxyHandler({})).open(link.partition("?")[0])
            with build_opener(ProxyHandler({}), HTTPCookieProcessor()).open(link) as page:
                assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        finally:
            child.send_signal(signal.SIGINT)
        out, err = child.communicate(timeout=60)

    assert link.startswith("http://127.0.0.1:")
    assert child.returncode == 0, err
    assert json.loads(out)["cases"]["unreviewed"] == 40


def test_notes_are_asked_for_and_no_typed_text_is_lost(sign_in, write_eval):
    queue = ReviewQueue(built(logged_eval(write_eval, map(order_chat, range(3)))))

    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        expect(page.locator("#reading")).to_contain_text(re.compile("shipped-.*Monday.*Thanks"))
        press(page, "n", *"Vague")
        page.route("**/api/answer", lambda route: route.abort())
        press(page, "Enter")
        expect(page.get_by_text("Your answer is not saved yet")).to_be_visible()
        reload(page)
        expect(page.locator("#note")).to_have_value("Vague")
        press(page, "n")
        page.locator("#note").fill(f"Vague\n{MARKUP}")
        page.unroute("**/api/answer")
        page.get_by_role("button", name="Retry").click()
        settle(page)
        page.locator("#problems").get_by_role("button", name="onerror").click()
        press(page, "n", "y")
        expect(page.get_by_text("Every conversation is read")).to_be_visible()
        assert not page.evaluate("localStorage.length") and page.title() == "Review: test"

    answers = [(review.verdict, review.note) for review in stored(queue).values()]
    assert answers == [(False, f"Vague\n{MARKUP}"), (False, MARKUP), (True, "")]


def test_a_disputed_reply_is_settled_with_both_comments_in_view(sign_in, write_eval):
    queue = logged(write_eval, chat("When?", "Soon."))
    question = queue.in_order()[-1]
    said = [("A", True, "near enough"), ("B", False, "no date")]
    queue.save([queue.review(f"Reviewer {n}", question, met, note=why) for n, met, why in said])
    settling = ReviewQueue(queue.context, settling=True)

    with served(ReviewApi(settling)) as link:
        page = sign_in(link)
        expect(page.locator("#asking")).to_contain_text(re.compile("a date.*enough.*no date", re.S))
        press(page, "n")
        expect(page.get_by_text("Nothing is disputed")).to_be_visible()

    assert not review_status(settling).reply_disputes
