import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, contextmanager
from urllib.request import ProxyHandler, build_opener

import pytest
from playwright.sync_api import expect

from evalclimb.review.admit import admit
from evalclimb.review.desk import Desk
from evalclimb.review.server import serving
from evalclimb.review.status import review_status
from tests.graders.doubles import built, rubric

pytestmark = pytest.mark.slow
expect.set_options(timeout=30_000)  # CI machines are busy
MARKUP = '<img src=x onerror="document.title=1"><script>document.title=1</script><b>bold</b>'


@contextmanager
def served(desk):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        opening = stack.enter_async_context(serving(desk, "127.0.0.1", 0))
        yield asyncio.run_coroutine_threadsafe(opening, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def sign_in(browser, link, name, requested=None):
    page = browser.new_page()
    page.on("request", lambda request: requested is None or requested.append(request.url))
    page.goto(link)
    page.get_by_label("Your name").fill(name)
    press(page, "Enter")
    return page


def test_two_reviewers_at_once_dispute_a_case_and_settle_it(browser, write_eval):
    texts = [MARKUP, "Where is my parcel?", "I was charged twice."]
    project = built(write_eval([{"text": text, "answer": "billing"} for text in texts]))
    desk, requested = Desk(project), []

    def running():
        return {case.input: case.expected for case in admit(project, desk.cases.values())}

    with served(desk) as link:
        one, two = (sign_in(browser, link, f"Reviewer {name}", requested) for name in "AB")
        seen = []
        for _ in texts:
            seen.append(one.locator("#input .text").inner_text())
            assert not one.locator("#reading img, #reading script, #reading b").count()
            press(one, "y")
            expect(two.locator("#input .text")).to_have_text(seen[-1])
            assert not two.locator("[aria-pressed=true]").count()
            if "parcel" in seen[-1]:
                press(two, "e")
                two.keyboard.type("delivery")
            press(two, "Enter" if "parcel" in seen[-1] else "y")
        expect(two.get_by_text("Everything is saved")).to_be_visible()
        assert sorted(seen) == sorted(texts) and one.title() == "Review: test"
        assert all(url.startswith(link) for url in requested)
    assert set(running()) == {MARKUP, "I was charged twice."}

    settling = Desk(project, settling=True)
    with served(settling) as link:
        one = sign_in(browser, link, "Reviewer A")
        expect(one.locator("#options")).to_contain_text("2delivery")
        assert "Reviewer B" not in one.content()
        press(one, "2")
    assert running()["Where is my parcel?"] == "delivery"
    assert review_status(settling).cases["trusted"] == 3


def test_a_reply_is_judged_with_its_tool_calls_and_an_answer_is_undone(browser, write_eval):
    call = {"id": "1", "type": "function", "function": {"name": "find_order", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": "Where is my order?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": MARKUP},
        {"role": "assistant", "content": "It left today."},
    ]
    files = {"log.jsonl": json.dumps({"messages": messages, "part": "train"})}
    source = {"path": "log.jsonl", "split": "part"}
    desk = Desk(
        built(write_eval(files=files, cases=[source], graders=[rubric("It gives a date.")]))
    )

    with served(desk) as link:
        page = sign_in(browser, link, "Reviewer A")
        press(page, "y", "Enter", "y", "c")
        page.keyboard.type("no date")
        press(page, "Enter", "y", "u")
        expect(page.locator("#question")).to_have_text("It gives a date.")
        expect(page.locator(".judged")).to_contain_text(f"find_orderAsked{{}}Got back{MARKUP}")
        page.reload()
        expect(page.locator("#tab-outputs")).to_have_text("Replies 1 of 2 done")
        press(page, "Shift", "n")

    answers = Desk(desk.project).answers_of("Reviewer A")
    assert [review.verdict for review in answers.values()] == [True, True, False]
    assert "no date" in [review.note for review in desk.reviews]


def test_the_command_prints_its_link_and_ends_with_the_status_on_ctrl_c(prefect, write_eval):
    command = [sys.executable, "-m", "evalclimb", "review", write_eval(), "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}

    with subprocess.Popen(command, env=os.environ | {"PREFECT_API_URL": prefect}, **pipes) as child:
        try:
            link = next(line.split()[-1] for line in child.stderr if "Review page:" in line)
            with build_opener(ProxyHandler({})).open(link) as page:
                assert "default-src 'none'" in page.headers["Content-Security-Policy"]
        finally:
            child.send_signal(signal.SIGINT)
        status = json.loads(child.communicate(timeout=60)[0])

    assert link.startswith("http://127.0.0.1:")
    assert (child.returncode, status["cases"]["unreviewed"]) == (0, 40)
