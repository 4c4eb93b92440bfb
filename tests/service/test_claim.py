import socket
import sys

import pytest

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.store.claim import Claim, claim
from evalclimb.ground.store.store import Store
from tests.service.processes import running, wait_until

HOLDER = """
import sys, time
from evalclimb.ground.store.store import Store
with Store(sys.argv[1]).claim("climb"):
    print("holding", flush=True)
    time.sleep(600)
"""


@pytest.fixture
def store(tmp_path):
    return Store(str(tmp_path / "store"))


def claims(store):
    return store.files.fs.glob(f"{store.root}/claims/*.json")


def test_a_live_process_blocks_and_a_killed_one_does_not(store, tmp_path):
    log = tmp_path / "log"
    with running([sys.executable, "-c", HOLDER, store.url], log) as holder:
        wait_until(lambda: "holding" in log.read_text(), "the claim")
        with pytest.raises(InputError, match=f"process {holder.pid}"), claim(store.files, "climb"):
            pass
        with claim(store.files, "night"):
            assert len(claims(store)) == 2
    with claim(store.files, "climb"):
        assert len(claims(store)) == 1
    assert claims(store) == []


def test_another_machine_blocks_while_its_claim_is_rewritten(store, monkeypatch):
    with claim(store.files, "climb", beat_s=0.02):
        monkeypatch.setattr(socket, "gethostname", lambda: "second-machine")
        with (
            pytest.raises(InputError, match="climb is running"),
            claim(store.files, "climb", beat_s=0.3),
        ):
            pass


def test_a_silent_claim_of_another_machine_is_displaced(store):
    silent = Claim(host="second-machine", pid=1, process_started=0)
    store.put(f"claims/{fingerprint('climb')}-{'0' * 32}.json", silent.model_dump_json().encode())
    with claim(store.files, "climb", beat_s=0.01):
        assert not any("0" * 32 in path for path in claims(store))
