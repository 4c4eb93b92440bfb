"""Prefect and notifications get ids, figures and links, and never the text of a case."""

import base64
import json
import os
import uuid
from pathlib import Path

import pytest
from prefect import get_client
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler

from evalclimb.api.runtime import open_context
from evalclimb.tasks import approval
from tests.evals import number_in, parity
from tests.scripted import Fail
from tests.service.deployed import serve, start
from tests.service.parity import CLIMB, PROPOSER, app, sloppy_until_patched
from tests.service.processes import wait_until
from tests.service.saving import notifier

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


def all_that_prefect_holds():
    """Returns every file in Prefect's home, with its stored results decoded."""
    APILogHandler().flush()
    last = f"evalclimb.test.{uuid.uuid4().hex}"
    emit_event(last, {"prefect.resource.id": last})
    with get_client(sync_client=True) as client:
        wanted = {"filter": {"event": {"name": [last]}}}
        wait_until(
            lambda: client.request("POST", "/events/filter", json=wanted).json()["events"], last
        )
    home = Path(os.environ["PREFECT_HOME"])
    pickles = [path.read_bytes() for path in home.glob("storage/*")]
    files = [path.read_bytes() for path in home.rglob("*") if path.is_file()]
    return b"".join([*files, *map(base64.b64decode, pickles)])


@pytest.mark.parametrize("deployed", [False, True])
def test_no_case_error_or_patch_reaches_prefect_or_a_notification(
    deployed, cli, server, write_eval, webhook, monkeypatch, tmp_path
):
    pytest.importorskip("tblib.pickling_support").install()  # as Dask does: it pickles far more
    marker = "zebra5c1e07d9"  # fixed, since a case's text decides its split
    rows = [{"text": f"Is {n} odd? {marker}", "answer": parity(n)} for n in range(100)]
    proposer = PROPOSER.replace("Slips.", f"why{marker}").replace("twice.", f"twice. new{marker}")
    path = write_eval(
        rows,
        {"propose.py": proposer},
        name=f"eval {uuid.uuid4().hex[:8]}",
        climb=CLIMB,
        nightly={"notify": [notifier(webhook.url)]},
        faults={"backoff_s": 0, "retries": 1},
    )
    if deployed:
        serve(path)

    def succeeds(flow, **form):
        if deployed:
            return start(open_context(path), flow, **form).name == "Completed"
        return cli(flow, path, *(f"--{flag}" for flag in form if flag == "resume")).code == 0

    def quoting(status, share, otherwise):
        def answer(request):
            fails = number_in(request.user) % share == 0
            return Fail(status, message=request.user) if fails else otherwise(request)

        return answer

    server.script = quoting(403, 1, None)
    assert not succeeds("climb")
    server.script = quoting(500, 50, app(sloppy_until_patched))
    if deployed:
        monkeypatch.setattr(approval, "WAIT_HOURS", 3 / 3600)
        assert not succeeds("climb", resume=True, approve="patches")
        assert cli("report", path, "--output", tmp_path / "report.html").code == 0
        awaiting = (tmp_path / "report.html").read_text().partition("awaits approval")[2]
        assert f"why{marker}" in awaiting and f"new{marker}" in awaiting
    assert succeeds("climb", resume=True, approve="never")
    server.script = app()
    assert succeeds("nightly")
    server.script = quoting(400, 20, lambda request: request.user)
    assert not succeeds("nightly")
    server.script = quoting(403, 1, None)
    assert not succeeds("nightly")
    if not deployed:
        assert cli("climb", path, "--workspace", tmp_path / "new", "--why", marker).code == 2

    held, sent = all_that_prefect_holds(), json.dumps(webhook.posted)
    assert open_context(path).history.runs("nightly")[1].id.encode() in held
    assert "regression" in sent and "inconclusive" in sent
    assert marker not in sent
    found = held.find(marker.encode())
    assert found < 0, held[found - 300 : found + 50]
