import asyncio

import pytest
from aiohttp import CookieJar
from aiohttp.test_utils import TestClient, TestServer

from evalclimb.presentation.review.server import ReviewApi, review_app
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.evals import odd_rows
from tests.graders.doubles import built


@pytest.fixture
def queue(write_eval):
    return ReviewQueue(built(write_eval(odd_rows(4))))


def answer(queue, headers=None, link="/?token=secret", is_shared=False, **fields):
    """Posts one answer, after following `link`. Gives the status and the text."""
    body = {"reviewer": "A", "id": queue.in_order()[0].id, "verdict": True} | fields

    async def work():
        server = TestServer(review_app(ReviewApi(queue), "secret", is_shared))
        async with TestClient(server, cookie_jar=CookieJar(unsafe=True)) as client:
            if link:
                await client.get(link)
            response = await client.post("/api/answer", json=body, headers=headers)
            return response.status, await response.text()

    return asyncio.run(work())


def test_an_answer_is_in_the_store_before_it_is_confirmed(queue):
    assert answer(queue)[0] == 200
    assert [review.reviewer for review in ReviewQueue(queue.context).reviews] == ["A"]


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": "other.example", "Origin": "http://other.example"},
        {"Host": "localhost.other.example:80"},
    ],
)
def test_other_origins_and_hosts_are_refused(queue, headers):
    assert answer(queue, headers)[0] == 403 and not queue.reviews


@pytest.mark.parametrize("is_shared", [False, True])
def test_the_link_holds_a_token_that_every_request_needs(queue, is_shared):
    assert answer(queue, link=None, is_shared=is_shared)[0] == 403
    assert answer(queue, link="/?token=wröng", is_shared=is_shared)[0] == 403
    assert answer(queue, is_shared=is_shared)[0] == 200


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"reviewer": " "}, "name"),
        ({"id": "q-gone"}, "Reload"),
        ({"verdict": "yes"}, "verdict"),
        ({"note": "x" * 20_001}, "at most 20000"),
    ],
)
def test_a_bad_answer_is_explained_and_not_saved(queue, fields, message):
    status, text = answer(queue, **fields)

    assert status == 400 and message in text and not queue.reviews
