import asyncio
import json
import signal
import subprocess
import sys

import psutil
import pytest

from evalclimb.ground.base import workers
from evalclimb.ground.base.errors import InputError

pytestmark = pytest.mark.slow


def chat(number):
    asked = {"role": "user", "content": f"Order {number % 35}? Mail user{number % 35}@example.com"}
    return {"messages": [asked] if number % 9 else [{"role": "assistant", "content": "Hello"}]}


@pytest.fixture
def small_batches(monkeypatch):
    def shrink():
        monkeypatch.setattr(workers, "BATCH_SIZE", 3)
        monkeypatch.setattr(workers, "ALONE_S", 1e-9)

    return shrink


def test_workers_give_the_build_that_one_process_gives(build, small_batches):
    logged = [chat(number) for number in range(50)]
    # The first is read before the workers start, and only the last has the named column.
    logged[0] = {"messages": [{"role": "user", "content": "Where is it?"}]}
    reply = {"role": "assistant", "content": "On its way."}
    logged.append({"messages": [*logged[0]["messages"], reply], "topic": "delivery"})
    chats = logged, {"tags": "topic"}
    alone, cases = build(chats), build.cases
    (build.folder / ".evalclimb").rename(build.folder / ".earlier")
    before = sum(psutil.Process().cpu_times()[2:4])

    small_batches()
    spread = build(chats)

    assert sum(psutil.Process().cpu_times()[2:4]) > before  # the workers ran, and have ended
    assert (len(alone.skipped), alone.redacted) == (5, {"email": 44})
    assert cases["Where is it?"].tags == ("delivery",)
    assert alone.notes[-1] == "46 records were joined into 45 conversations."
    assert (spread, build.cases) == (alone, cases)


def test_a_workers_error_keeps_its_message_and_stores_nothing(build, small_batches):
    small_batches()
    chats = [*map(chat, range(9)), {"messages": [{"role": "user", "content": "a" * 60 + "!"}]}]

    with pytest.raises(InputError, match=r"redact_patterns\.slow: took over"):
        build(chats, redact_patterns={"slow": "(a|aa)+$"})

    assert not build.files


def test_a_script_with_no_main_guard_runs_once(tmp_path):
    (tmp_path / "script.py").write_text(
        "from evalclimb.ground.base import workers\n"
        "workers.ALONE_S = 0\n"
        "with workers.Workers() as pool:\n"
        "    print(sum(pool.in_batches(len, range(2000))))\n"
    )
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert (json.loads(done.stdout), done.stderr) == (2000, "")


def test_workers_do_not_outlive_a_killed_build():
    code = (
        "from evalclimb.ground.base import workers; workers.ALONE_S = 0\n"
        "batches = workers.Workers().in_batches(len, range(2000))\n"
        "print(next(batches), flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with psutil.Popen([sys.executable, "-c", code], **pipes) as command:
        assert command.stdout.readline() == b"100\n"
        assert len(command.children()) >= workers.WORKERS
        command.kill()
        command.communicate(timeout=60)  # the workers hold its output open while they live


def test_ctrl_c_ends_long_work_at_once():
    read = []

    def records():
        for number in range(2000):
            read.append(number)
            if number == 250:
                signal.raise_signal(signal.SIGINT)
            yield number

    async def step():
        with workers.Workers() as pool:
            return sum(pool.in_batches(len, records()))

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(step())

    assert read[-1] == 250
