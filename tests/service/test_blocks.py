import asyncio
import json
import os
import re
import shutil
import sys

import pandas as pd
import pytest
from prefect import get_client

from evalclimb.api.runtime import open_context
from evalclimb.blocks import AnthropicKey, EvalStore, S3Source, SqlSource
from evalclimb.deployments.catalog import register_blocks
from evalclimb.engine.dataset.case_sets import latest_cases
from tests.scripted import HANG
from tests.service.conftest import DATABASE_PASSWORD, S3_SECRET
from tests.service.parity import CLIMB, PROPOSER, app, rows, sloppy_until_patched
from tests.service.processes import EVALCLIMB, running, wait_until
from tests.service.saving import saved

pytestmark = pytest.mark.usefixtures("prefect")

BLOCK_KEY = "sk-ant-key-from-a-block"
COLUMNS = {"input": "text", "expected": "answer"}


def inputs(eval_file):
    return sorted(case.input for case in latest_cases(open_context(eval_file).history))


def all_that_prefect_shows():
    kinds = ("flow_runs", "task_runs", "logs", "artifacts")
    with get_client(sync_client=True) as client:
        latest = {"flow_runs": "START_TIME_DESC", "task_runs": "END_TIME_DESC"}
        latest |= {"logs": "TIMESTAMP_DESC", "artifacts": "CREATED_DESC"}
        pages = [client.request("POST", f"/{k}/filter", json={"sort": latest[k]}) for k in kinds]
        pages.append(
            client.request("POST", "/block_documents/filter", json={"include_secrets": False})
        )
    return "".join(page.text for page in pages)


def test_a_credentials_block_reaches_the_api_and_nothing_else(write_eval, server, cli, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:9")
    eval_file = write_eval(credentials=saved(AnthropicKey(api_key=BLOCK_KEY, base_url=server.url)))
    server.script = lambda request: f"Your key is {request.headers['authorization']}"
    finished = cli("run", eval_file)
    assert {request.headers["authorization"] for request in server.requests} == {
        f"Bearer {BLOCK_KEY}"
    }
    store = open_context(eval_file).store
    tables = [
        pd.read_parquet(path).to_csv() for path in store.files.fs.glob(f"{store.root}/**/*.parquet")
    ]
    assert BLOCK_KEY not in "".join([finished.out, finished.err, all_that_prefect_shows(), *tables])


def test_a_missing_block_lists_those_that_would_fit(write_eval, cli):
    key, store = saved(AnthropicKey(api_key="x"))["block"], saved(EvalStore(url="x"))["block"]
    finished = cli("build", write_eval(credentials={"block": store}))
    assert finished.code == 2
    assert "credentials" in finished.err and key in finished.err


def test_the_docs_source_is_found_by_its_entry_point(
    write_eval, cli, tmp_path, request, monkeypatch
):
    page = (request.config.rootpath / "docs/reference/prefect.md").read_text(encoding="utf-8")
    [code] = [
        block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "(Source)" in block
    ]
    [entry] = re.findall(r'entry-points\."evalclimb.sources"\]\n(.*)', page)
    site = tmp_path / "site"
    (site / "helpdesk-1.0.dist-info").mkdir(parents=True)
    (site / "helpdesk_source.py").write_text(code)
    (site / "helpdesk-1.0.dist-info/METADATA").write_text("Name: helpdesk\nVersion: 1.0\n")
    entry_points = "[evalclimb.sources]\n" + entry.replace('"', "")
    (site / "helpdesk-1.0.dist-info/entry_points.txt").write_text(entry_points)
    monkeypatch.syspath_prepend(site)
    export = tmp_path / "tickets.json"
    assert "helpdesk_source" not in sys.modules

    asyncio.run(register_blocks())
    helpdesk = sys.modules["helpdesk_source"].Helpdesk(url=export.as_uri(), token="t")
    eval_file = write_eval(cases=[saved(helpdesk) | COLUMNS])
    for count in (3, 5):
        export.write_text(json.dumps([row | {"id": row["text"]} for row in rows(count)]))
        assert cli("build", eval_file, "--json").json["cases"] == count


@pytest.mark.slow
def test_rows_and_files_become_cases_exactly_once_wherever_a_night_dies(
    write_eval, server, cli, postgres, s3, prefect, tmp_path, monkeypatch
):
    folder = s3.folder()
    postgres.execute(
        "CREATE TABLE asked (id serial, created_at timestamptz, text text, answer text)"
    )
    sources = [
        SqlSource(url=postgres.url, query="SELECT * FROM asked"),
        S3Source(url=folder, **s3.keys),
    ]
    eval_file = write_eval(cases=[saved(source) | COLUMNS for source in sources])

    def arrive(first, day):
        for row in rows(10, first):
            values = (day, row["text"], row["answer"])
            postgres.execute("INSERT INTO asked VALUES (DEFAULT, %s, %s, %s)", values)
        lines = "".join(json.dumps(row) + "\n" for row in rows(10, first + 10))
        s3.fs.pipe(f"{folder}/{day}.jsonl", lines.encode())

    def die(*_):
        raise KeyboardInterrupt

    arrive(0, "2026-03-10")
    server.script = lambda request: HANG
    child = {"env": os.environ | {"PREFECT_API_URL": prefect}}
    with running([*EVALCLIMB, "nightly", eval_file], tmp_path / "log", **child) as night:
        wait_until(lambda: server.requests or night.poll(), "the night's trials")
        assert night.poll() is None

    server.script = app()
    arrive(20, "2026-03-11")
    for target in ("evalclimb.flows.build.gather_cases", "evalclimb.tasks.build.Pulled.commit"):
        with monkeypatch.context() as patched:
            patched.setattr(target, die)
            assert cli("nightly", eval_file).code == 130

    arrive(40, "2020-01-01")
    arrive(0, "2026-03-12")
    assert cli("nightly", eval_file).code == 0
    assert inputs(eval_file) == sorted(row["text"] for row in rows(60))
    shown = all_that_prefect_shows()
    assert DATABASE_PASSWORD not in shown and S3_SECRET not in shown


@pytest.mark.slow
def test_a_killed_climb_on_s3_resumes_from_another_folder(
    write_eval, server, cli, s3, prefect, tmp_path, tmp_path_factory
):
    store = saved(EvalStore(url=s3.folder(), **s3.keys))
    eval_file = write_eval(rows(100), {"propose.py": PROPOSER}, store=store, climb=CLIMB)
    elsewhere = shutil.copytree(tmp_path, tmp_path_factory.mktemp("elsewhere") / "eval")
    answer = app(sloppy_until_patched)
    server.script = lambda request: HANG if "Think twice." in request.system else answer(request)
    child = {"env": os.environ | {"PREFECT_API_URL": prefect}}
    with running([*EVALCLIMB, "climb", eval_file], tmp_path / "log", **child) as climb:
        wait_until(lambda: climb.poll() or "Think twice." in str(server.requests[-1:]), "round 1")
        second = cli("climb", elsewhere)
        assert (second.code, "Another climb" in second.err) == (2, True)

    server.script = answer
    server.requests.clear()
    result = cli("climb", elsewhere, "--resume", "--json").json

    assert [round_["decision"] for round_ in result["rounds"]] == ["kept"]
    assert (result["recommend"], result["sealed"]["best"]) == (True, 1)
    unpatched = [request for request in server.requests if "Think twice." not in request.system]
    assert len({request.user for request in unpatched}) == 25  # the sealed cases alone
    assert not (elsewhere / ".evalclimb").exists()
