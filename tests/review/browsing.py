"""One browser for a module's tests, and the review page served beside it."""

import asyncio
import threading
from contextlib import AsyncExitStack, contextmanager

import pytest
from playwright.sync_api import expect

from evalclimb.presentation.review.server import serving
from tests.chromium import launched

expect.set_options(timeout=30_000)  # CI machines are busy


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def sign_in(chromium):
    """Opens a link under a name. `page.traffic` holds every response. A script error fails."""
    pages, errors = [], []

    def open_page(link, name="Reviewer A", **settings):
        pages.append(page := chromium.new_page(**settings))
        page.traffic = []
        page.on("response", lambda response: page.traffic.append(response))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(link)
        page.get_by_label("Your name").fill(name)
        press(page, "Enter")
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


@contextmanager
def served(api):
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    try:
        opening = stack.enter_async_context(serving(api, "127.0.0.1", 0, "token"))
        yield asyncio.run_coroutine_threadsafe(opening, loop).result()
    finally:
        asyncio.run_coroutine_threadsafe(stack.aclose(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def settle(page):
    expect(page.locator("body")).to_have_attribute("aria-busy", "false")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)
        settle(page)


def reload(page):
    page.reload()
    settle(page)


def asked(page):
    return page.locator("#input .text").inner_text()
