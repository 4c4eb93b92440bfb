import asyncio
import time

import pytest

from evalclimb.engine.models.pool import work_through
from evalclimb.ground.base.errors import BudgetError, TransientError
from evalclimb.ground.spec.evalfile import EvalFile


@pytest.fixture
def through(write_eval):
    spec = EvalFile.load(write_eval(concurrency=4)).spec
    return lambda count, work: asyncio.run(work_through("Working", range(count), work, spec))


def test_a_stop_starts_nothing_more_and_lets_paid_work_finish(through):
    finished = []

    async def work(item):
        await asyncio.sleep(0.01 * item)
        if item == 0:
            raise BudgetError("spent")
        finished.append(item)

    with pytest.raises(BudgetError):
        through(100, work)
    assert finished == [1, 2, 3]


def test_an_outage_is_left_to_the_retry_after_a_few_calls(through):
    tried = []

    async def work(item):
        tried.append(item)
        await asyncio.sleep(0)
        raise TransientError("down")

    with pytest.raises(TransientError, match="down"):
        through(100, work)
    assert 5 <= len(tried) <= 8


def test_a_rate_limit_holds_back_every_item_and_leaves_one_to_retry(through):
    began = {}

    async def work(item):
        began[item] = time.monotonic()
        if item == 0:
            raise TransientError("busy", retry_after_s=0.05, rate_limited=True)

    with pytest.raises(TransientError, match="busy"):
        through(12, work)
    assert len(began) == 12
    assert min(began[item] for item in range(4, 12)) >= began[0] + 0.05
