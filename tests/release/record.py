"""Records what the installed release stores and offers. See README.md."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import redirect_stdout, suppress
from io import StringIO
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.testing.utilities import prefect_test_harness

from evalclimb import blocks
from evalclimb.cli.main import main
from tests.release import surface
from tests.release.models import script
from tests.scripted import Fail, ScriptedServer

BLOCKS = [
    blocks.AnthropicKey(api_key="dummy-key-from-a-block"),
    blocks.EvalStore(url=".evalclimb"),
    blocks.FileSource(path="/logs/**/*.jsonl"),
    blocks.S3Source(url="s3://logs/chat", access_key_id="dummy", secret_access_key="dummy"),
    blocks.SqlSource(url="sqlite://", query="SELECT :id AS id", parameters={"id": 1}),
]


def cli(*arguments, code=0):
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main([arguments[0], "eval.yaml", *arguments[1:], "--json"])
    result = json.loads(printed.getvalue())
    assert result.get("exit_code", 0) == code, result
    return result


def fill_store(server):
    """Returns what each command printed."""
    printed = {"build": cli("build")}
    cases = [case["id"] for case in cli("preview")["cases"] if case["input"].startswith("train")]
    rows = [f"{case},{name},yes" for case in cases[:3] for name in ("First", "Second")]
    Path("reviews.csv").write_text("\n".join(["case_id,reviewer,verdict", *rows]))
    printed["review"] = cli("review", "--import", "reviews.csv")
    printed["run"] = cli("run")
    printed["pin"] = cli("pin")
    prompt = Path("prompt.md").read_text()
    Path("prompt.md").write_text("Mend 1, 3 and 5.\n")
    printed["better_run"] = cli("run")
    Path("prompt.md").write_text(prompt)
    printed["compare"] = cli("compare")
    printed["nightly"] = cli("nightly")
    printed["climb"] = cli("climb")

    def fail_at(system):
        def stopping(request):
            stops = request.user == "heldout 7" and system in request.system
            return Fail(401) if stops else script(request)

        server.script = stopping

    fail_at("Answer briefly.")
    cli("run", code=4)
    fail_at("Mend 5 and 7.")
    cli("climb", code=4)
    return printed


def prefect_records():
    for block in BLOCKS:
        block.save("released")
    with get_client(sync_client=True) as client:
        client.create_work_pool(WorkPoolCreate(name="evals", type="process"))
        cli("deploy", "--pool", "evals")
        documents = client._client.post("/block_documents/filter", json={"include_secrets": True})
        deployments = client.read_deployments()
        flows = {it.id: client.read_flow(it.flow_id).name for it in deployments}
    kept = {"name", "entrypoint", "pull_steps", "parameters", "parameter_openapi_schema"}
    records = {
        "blocks": [
            {
                "type": {key: it["block_type"][key] for key in ("name", "slug")},
                "schema": it["block_schema"]["fields"],
                "data": it["data"],
            }
            for it in documents.json()
        ],
        "deployments": {flows[it.id]: it.model_dump(include=kept) for it in deployments},
    }
    return json.loads(json.dumps(records).replace(str(Path.cwd()), "$EVAL_FOLDER"))


def hide_folder():
    """A run's result names its store by an absolute path."""
    for part in Path(".evalclimb/results").rglob("*.parquet"):
        rows = pq.ParquetFile(part).read()
        hidden = pc.replace_substring(rows["result"], str(Path.cwd()), "$EVAL_FOLDER")
        if hidden != rows["result"]:
            column = rows.column_names.index("result")
            pq.write_table(rows.set_column(column, "result", hidden), part, compression="zstd")


def record(fixture, schema, folder):
    def save(name, content):
        (fixture / name).write_text(json.dumps(content, indent=1) + "\n")

    offered = {
        "commands": sorted(surface.commands()),
        "eval_file": sorted(surface.keys(json.loads(schema.read_text()))),
        "python_api": sorted(surface.python_api()),
        "prefect_names": sorted(surface.prefect_names()),
        "results": surface.results(),
    }
    save("surface.json", offered)
    os.chdir(shutil.copytree(fixture / "eval", folder))
    with ScriptedServer() as server, prefect_test_harness(server_startup_timeout=300):
        os.environ.update(ANTHROPIC_BASE_URL=server.url, ANTHROPIC_API_KEY="dummy-key")
        server.script = script
        printed = json.dumps(fill_store(server)).replace(str(folder), "$EVAL_FOLDER")
        save("printed.json", json.loads(printed))
        save("prefect.json", prefect_records())
    hide_folder()
    shutil.make_archive(str(fixture / "store"), "gztar", base_dir=".evalclimb")


if __name__ == "__main__":
    fixture, schema = (Path(argument).resolve() for argument in sys.argv[1:])
    record(fixture, schema, Path(tempfile.gettempdir(), "codes"))
