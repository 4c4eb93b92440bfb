"""Records what the installed release stores and offers. See README.md."""

import json
import os
import shutil
import sys
import tempfile
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from io import StringIO
from pathlib import Path

import pandas as pd
import pyarrow.compute as pc
import pyarrow.parquet as pq
from prefect import get_client
from prefect.client.schemas.actions import WorkPoolCreate
from prefect.testing.utilities import prefect_test_harness

import evalclimb
from evalclimb import Eval, blocks
from evalclimb.cli.main import main
from tests.release import surface
from tests.release.models import label_of, script
from tests.scripted import Fail, ScriptedServer

CHECKOUT = str(Path(evalclimb.__file__).parents[1])
BLOCKS = [
    blocks.AnthropicKey(api_key="dummy-key-from-a-block"),
    blocks.EvalStore(url=".evalclimb"),
    blocks.FileSource(path="/logs/**/*.jsonl"),
    blocks.S3Source(url="s3://logs/chat", access_key_id="dummy", secret_access_key="dummy"),
    blocks.SqlSource(url="sqlite://", query="SELECT :id AS id", parameters={"id": 1}),
]


def cli(command, *arguments, file="eval.yaml", code=0):
    with redirect_stdout(StringIO()) as printed, suppress(SystemExit):
        main([command, file, *arguments, "--json"])
    result = json.loads(printed.getvalue())
    assert result.get("exit_code", code) == code, result
    return result


@contextmanager
def prompted(line):
    prompt = Path("prompt.md").read_text()
    Path("prompt.md").write_text(f"{line}\n")
    yield
    Path("prompt.md").write_text(prompt)


def review(cases, file):
    rows = [f"{case['id']},{name},yes" for case in cases for name in ("First", "Second")]
    Path("reviews.csv").write_text("\n".join(["case_id,reviewer,verdict", *rows]))
    return cli("review", "--import", "reviews.csv", file=file)


def use_tickets():
    """Reviews, a purge, and a climb with a labelled confirmation."""
    tickets = partial(cli, file="tickets.yaml")
    tickets("build")
    cases = tickets("preview")["cases"]
    printed = {"ticket_review": review(cases[:14], "tickets.yaml"), "ticket_run": tickets("run")}
    # Tickets 0 to 3 hold an e-mail address, a phone number, an IP address and none of these.
    printed["purge"] = tickets("purge", *(case["id"] for case in cases[:4]))
    printed["ticket_climb"] = tickets("climb")
    tickets("confirm", "--export", "pairs.csv")
    pairs = pd.read_csv("pairs.csv", dtype=str)
    for side in "ab":
        is_right = pairs[f"answer_{side}"] == pairs.input.map(label_of)
        pairs[f"{side}_right"] = is_right.map({True: "yes", False: "no"})
    pairs.to_csv("pairs.csv", index=False)
    printed["confirm"] = tickets("confirm", "--import", "pairs.csv", "--reviewer", "First")
    cases = Eval("tickets.yaml").cases()
    return printed | {"ticket_cases": cases[["id", "input", "split"]].to_dict("records")}


def use_codes(server):
    printed = {"build": cli("build")}
    printed["review"] = review(cli("preview")["cases"][:3], "eval.yaml")
    printed["run"] = cli("run")
    printed["pin"] = cli("pin")
    with prompted("Mend 1, 3 and 5."):
        printed["better_run"] = cli("run")
    printed["compare"] = cli("compare")
    with prompted("Be rude."):
        printed["guardrail_run"] = cli("run", "--against", "baseline", code=1)
    with prompted("Be careless."):
        printed["lossy_run"] = cli("run", "--against", "baseline", code=3)
    Path("other.md").write_text("Mend 1.\n")
    printed["side_by_side"] = cli("side-by-side", "--prompt", "other.md")
    printed["nightly"] = cli("nightly")
    with prompted("Give up."):
        printed["regressed_night"] = cli("nightly", code=1)
    printed["climb"] = cli("climb")
    printed["show"] = cli("show", printed["run"]["failed"][0], printed["run"]["run"])

    def fail_at(system):
        def stopping(request):
            stops = request.user == "heldout 7" and system in request.system
            return Fail(401) if stops else script(request)

        server.script = stopping

    fail_at("Answer briefly.")
    cli("run", code=4)
    fail_at("Mend 5 and 7.")
    cli("climb", code=4)
    return printed | {"runs": cli("runs")}


def fill_store(server):
    """Returns what each command printed. A purge deletes reports, so it comes first."""
    return {**use_tickets(), "crashed_run": cli("run", file="own.yaml"), **use_codes(server)}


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


def hide_paths(store):
    """Results, errors and reports name the working folder, and an error may name the package."""
    paths = {str(Path.cwd()): "$EVAL_FOLDER", sys.prefix: "$PYTHON", CHECKOUT: "$EVALCLIMB"}
    for part in store.rglob("*.parquet"):
        rows = stored = pq.ParquetFile(part).read()
        for at, field in enumerate(rows.schema):
            for path, name in paths.items() if field.type == "string" else ():
                rows = rows.set_column(at, field, pc.replace_substring(rows[at], path, name))
        if rows != stored:
            pq.write_table(rows, part, compression="zstd")
    for page in store.rglob("*.html"):
        page.write_text(page.read_text().replace(str(Path.cwd()), "$EVAL_FOLDER"))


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
    hide_paths(Path(".evalclimb"))
    shutil.make_archive(str(fixture / "store"), "xztar", base_dir=".evalclimb")


if __name__ == "__main__":
    fixture, schema = (Path(argument).resolve() for argument in sys.argv[1:])
    record(fixture, schema, Path(tempfile.gettempdir(), "codes"))
