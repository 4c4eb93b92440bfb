"""The migration of the released stores to today's format."""

import gc
import json
import multiprocessing
import os
import shutil
import socket
import stat

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest

from evalclimb import Eval
from evalclimb.api.runtime import open_context
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.engine.trials.score_table import PassRate
from evalclimb.ground.store.claim import Claim
from evalclimb.ground.store.files import StoreFiles
from evalclimb.ground.store.migration_verdicts import add_verdicts
from evalclimb.ground.store.runs import RUNS
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table
from evalclimb.stages.monitor.compare import difference
from evalclimb.stages.monitor.night import NightResult
from evalclimb.stages.monitor.run_scores import Pairing, load_run_scores
from evalclimb.stages.monitor.side_by_side import SideBySide, summarise_sides
from evalclimb.stages.monitor.summary import RunResult, summarise
from tests.release import surface
from tests.release.conftest import latest_release, unpack
from tests.service.conftest import s3  # noqa: F401

first_release = pytest.mark.parametrize("release", ["57a2306"])


def rows_of(folder):
    """Every stored row, as pyarrow alone reads it."""
    parts = sorted(folder.glob("*/*/*.parquet"))
    return {str(part.relative_to(folder)): pq.ParquetFile(part).read() for part in parts}


def migrate(eval_file):
    open_context(eval_file).store.read(RUNS)
    return eval_file.with_name(".evalclimb")


def content_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_every_part_gets_its_tables_schema_and_keeps_its_rows(released):
    before = rows_of(released.with_name(".evalclimb"))
    surface.results()  # imports every module, and so declares every table
    tables = sorted(
        (it for it in gc.get_objects() if type(it) is Table), key=lambda t: len(t.schema)
    )
    declared = {table.name: table for table in tables}

    after = rows_of(store := migrate(released))

    assert {name: len(after[name]) for name in after} == {n: len(before[n]) for n in before}
    for name, rows in after.items():
        table = declared[name.partition("/")[0]]
        assert rows.schema == table.schema, f"{name} needs a step in migration_steps.py"
        assert len(list(table.decode(rows))) == len(rows)
    trials, grades = (pd.read_parquet(store / name) for name in ("trials", "grades"))
    assert set(trials["round"]) == {0, 1, 2} and set(grades.grading) == {0}
    assert trials[trials.outcome != "answered"].fault.notna().all()
    assert json.loads((store / "format.json").read_text())["format"] == 2


class Interrupted(BaseException):
    pass


@first_release
@pytest.mark.slow
def test_a_migration_that_is_interrupted_at_every_write_ends_the_same(
    release, tmp_path, monkeypatch
):
    whole = rows_of(migrate(unpack(release, tmp_path / "whole")))
    eval_file, write, written = unpack(release, tmp_path / "stopped"), StoreFiles.write, []

    def write_and_stop(files, name, content):
        write(files, name, content)
        if not name.startswith("claims/"):
            written.append(name)
            raise Interrupted

    monkeypatch.setattr(StoreFiles, "write", write_and_stop)
    for _ in range(len(whole) + 3):  # the parts, .gitignore, and format.json twice
        with pytest.raises(Interrupted):
            migrate(eval_file)

    assert rows_of(migrate(eval_file)) == whole
    assert len(set(written)) == len(written) - 1


def count_runs(url, options, counts):
    counts.put(len(Store(url, options).read(RUNS)))


@pytest.mark.slow
@latest_release
@pytest.mark.parametrize("place", ["folder", "s3"])
def test_processes_that_migrate_at_once_and_one_that_is_killed(release, place, tmp_path, request):
    whole = rows_of(migrate(unpack(release, tmp_path / "whole")))
    folder = unpack(release, tmp_path / "shared").with_name(".evalclimb")
    url, options = str(folder), None
    if place == "s3":
        bucket = request.getfixturevalue("s3")
        url, keys = bucket.folder(), bucket.keys
        options = {"key": keys["access_key_id"], "secret": keys["secret_access_key"]}
        options["endpoint_url"] = keys["endpoint_url"]
        bucket.fs.put(str(folder), url, recursive=True)
    files, context = StoreFiles(url, options), multiprocessing.get_context("spawn")
    counts = context.Queue()
    killed, *others = (
        context.Process(target=count_runs, args=(url, options, counts)) for _ in range(3)
    )

    killed.start()
    while b"migrating" not in files.fs.cat_file(f"{files.root}/format.json"):
        assert killed.is_alive()
    killed.kill()
    killed.join()
    for process in others:
        process.start()

    assert [counts.get(timeout=120) for _ in others] == [14, 14]
    files.fs.get(files.root, str(tmp_path / "after"), recursive=True)
    assert rows_of(tmp_path / "after") == whole


@first_release
def test_a_read_only_store_is_read_and_left_as_it_is(cli, released, recorded, monkeypatch):
    def refuse(path, flags, *more, **keywords):
        if flags & os.O_CREAT and ".evalclimb" in str(path):
            raise PermissionError(13, "Permission denied")  # chmod would not stop root
        return real_open(path, flags, *more, **keywords)

    real_open, before = os.open, content_of(released.parent)
    monkeypatch.setattr(os, "open", refuse)

    assert Eval(released).trials(recorded("printed")["run"]["run"]).passed.mean() == 0.5
    refused = cli("pin", released)
    assert refused.code == 4 and "Permission denied" in refused.err
    assert content_of(released.parent) == before


@latest_release
def test_a_run_of_an_earlier_evalclimb_is_left_to_finish(cli, released):
    store = released.with_name(".evalclimb")
    started = psutil.Process().create_time()
    live = Claim(host=socket.gethostname(), pid=os.getpid(), process_started=started)
    (claim := store / "claims" / f"{'0' * 16}-{'0' * 32}.json").write_text(live.model_dump_json())
    before = content_of(store)

    assert len(Eval(released).runs().runs) == 10
    refused = cli("pin", released)

    assert refused.code == 2 and f"process {os.getpid()}" in refused.err
    assert content_of(store) == before
    claim.unlink()
    assert cli("pin", released).code == 0


@first_release
def test_a_part_of_format_1_that_turns_up_later_is_migrated(release, released, recorded, tmp_path):
    run = recorded("printed")["run"]["run"]
    store, backup = migrate(released), unpack(release, tmp_path / "backup").with_name(".evalclimb")
    shutil.copytree(backup / "trials" / run, store / "trials" / run, dirs_exist_ok=True)

    assert Eval(released).trials(run).passed.mean() == 0.5
    assert len({pq.read_schema(part).remove_metadata() for part in store.glob("trials/*/*")}) == 1


@first_release
def test_a_helper_that_is_edited_after_the_upgrade_changes_the_graders(prefect, cli, released):
    migrate(released)
    released.with_name("code_format.py").write_text("def is_code(text):\n    return True\n")

    refused = cli("run", released, "--resume")

    assert refused.code == 2 and "the graders" in refused.err


@first_release
@pytest.mark.parametrize("own_file", [None, "reports/mine.html"])
def test_what_we_wrote_becomes_private_and_the_users_files_stay(released, own_file):
    store = released.with_name(".evalclimb")
    if own_file:
        (store / own_file).write_text("mine")
    modes = {path: path.stat().st_mode for path in (store, *store.rglob("*"))}

    migrate(released)

    shown = {path for path in modes if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)}
    assert shown == ({store, store / "reports", store / own_file} if own_file else set())
    assert all(path.stat().st_mode == modes[path] for path in shown)
    assert "*" not in (store / ".gitignore").read_text().splitlines()


@pytest.mark.parametrize(
    ("said", "finding", "metric"),
    [
        ("The must_pass case 0123456789abcdef failed.", "must_pass_failed", "must_pass"),
        ("The must_pass case 0123456789abcdef could not be scored.", "unscored", "must_pass"),
        ("The guardrail must_pass_tests moved -9.0 points.", "fell", "must_pass_tests"),
        ("The guardrail polite gave no verdict on 3 trials.", "unscored", "polite"),
    ],
)
def test_a_side_by_sides_objections_keep_their_meaning(said, finding, metric):
    result = {"variants": [{"objections": [said], "inconclusive": False}]}
    add_verdicts(result, "side-by-side", {})
    (verdict,) = result["variants"][0]["verdicts"]
    assert (verdict["finding"], verdict["metric"]) == (finding, metric)


@latest_release
@pytest.mark.parametrize(
    ("file", "name"), [("own.yaml", "crashed_run"), ("eval.yaml", "lossy_run")]
)
def test_a_migrated_result_counts_the_apps_failures(released, recorded, file, name):
    then, path = recorded("printed")[name], released.with_name(file)
    run = LoadedRun(open_context(path), then["run"])

    stored, today = run.result(RunResult), summarise(run)

    same = {*PassRate.model_fields, "splits", "kinds", "metrics", "unscored", "app_failures"}
    assert rounded(stored, same) == rounded(today, same)
    assert stored.inconclusive == today.inconclusive
    listed = {row.run: row.score for row in Eval(path).runs().runs}
    assert listed[run.id] == stored.score < then["score"]


def rounded(result, fields):
    return json.loads(
        result.model_dump_json(include=fields), parse_float=lambda n: f"{float(n):.9f}"
    )


@latest_release
def test_migrated_nights_and_side_by_sides_count_the_apps_failures(released, recorded):
    printed = recorded("printed")
    night, sides = (printed[name] for name in ("regressed_night", "side_by_side"))
    for name in (night["run"], night["baseline"]["before"], sides["run"]):
        crash_a_third(released.with_name(".evalclimb"), name)
    context = open_context(released)
    run, pinned = (LoadedRun(context, name) for name in (night["run"], night["baseline"]["before"]))

    stored, scores = run.result(NightResult), load_run_scores(run)

    assert stored.score == pytest.approx(scores.scores.mean())
    today = difference(load_run_scores(pinned), scores, Pairing.of(run.spec), None)
    same = {"before_score", "after_score", "cases", "change", "interval"}
    assert rounded(stored.baseline, same) == rounded(today, same)
    run, same = LoadedRun(context, sides["run"]), {"score", "scored", "change", "interval"}
    now = [rounded(row, same) for row in run.result(SideBySide).variants]
    assert now == [rounded(row, same) for row in summarise_sides(run).variants]
    assert float(now[0]["score"]) < sides["variants"][0]["score"]


def test_a_migrated_nights_score_counts_the_apps_failures(released, recorded):
    night = recorded("printed")["nightly"]
    crash_a_third(released.with_name(".evalclimb"), night["run"])

    listed = {row.run: row.score for row in Eval(released).runs().runs}

    today = load_run_scores(LoadedRun(open_context(released), night["run"])).scores.mean()
    assert listed[night["run"]] == pytest.approx(today) and today < night["score"]


def crash_a_third(store, run):
    """Rewrites a run's trials of format 1, as if the app had crashed on some of the cases."""
    for part in store.glob(f"trials/{run}/*"):
        rows = pq.ParquetFile(part).read()
        crash = {"outcome": "app_crash", "fault": "app"}
        trials = [row | crash if row["case_id"] < "5" else row for row in rows.to_pylist()]
        pq.write_table(rows.from_pylist(trials, rows.schema), part)
