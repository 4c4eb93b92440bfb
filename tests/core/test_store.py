import json
import multiprocessing
import shutil

import pandas as pd
import pytest

from evalclimb.engine.trials.score import read_scores
from evalclimb.engine.trials.trial import GRADES, TRIALS, Grade, Trial, TrialKey
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, now
from evalclimb.ground.store.erasure import Erasure, Quotes
from evalclimb.ground.store.store import Store
from evalclimb.ground.store.table import Table


class Note(Frozen):
    case_id: str
    text: str | None = None
    extra: dict[str, int] = {}


NOTES = Table("notes", Note)


def notes(*ids):
    return [Note(case_id=case_id) for case_id in ids]


def test_rows_come_back_in_order_and_pandas_reads_them_alone(tmp_path):
    store = Store(str(tmp_path))
    rows = [Note(case_id="007", text="NA", extra={"a": 1}), Note(case_id="b")]
    store.append(NOTES, rows[:1], "second")
    store.append(NOTES, rows[1:], "first")
    assert store.read(NOTES) == rows
    assert sorted(pd.read_parquet(tmp_path / "notes").case_id) == ["007", "b"]


def test_a_newer_format_is_refused_and_left_alone(tmp_path):
    (tmp_path / "format.json").write_text(json.dumps({"format": 99}))
    for use in (lambda s: s.read(NOTES), lambda s: s.append(NOTES, notes("a"))):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            use(Store(str(tmp_path)))
    assert [path.name for path in tmp_path.iterdir()] == ["format.json"]


def test_a_crash_in_mid_compaction_doubles_no_row_and_erasing_leaves_no_copy(tmp_path):
    store = Store(str(tmp_path / "store"))
    for case_id in "abc":
        store.append(NOTES, notes(case_id), "r")
    before = shutil.copytree(tmp_path / "store/notes", tmp_path / "before")
    store.compact("r")
    shutil.copytree(before, tmp_path / "store/notes", dirs_exist_ok=True)

    assert store.read(NOTES, "r") == notes("a", "b", "c")
    assert len(pd.read_parquet(tmp_path / "store/notes")) == 3
    shutil.copytree(before, tmp_path / "store/notes", dirs_exist_ok=True)
    assert store.erase(Erasure(["b"], Quotes([], []))) == ({"notes": 1}, 0)
    assert list(pd.read_parquet(tmp_path / "store/notes").case_id) == ["a", "c"]


def test_thousands_of_parts_are_fetched_once(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    store.append(NOTES, notes("a"), "r")
    (part,) = (tmp_path / "notes" / "r").iterdir()
    for number in range(2100):
        part.with_name(f"{number:020}-00000000.parquet").hardlink_to(part)
    store.arrow(NOTES, "r")
    fetched, fetch = [], store.files.fs.cat_file
    monkeypatch.setattr(store.files.fs, "cat_file", lambda it: fetched.append(it) or fetch(it))

    assert len(store.arrow(NOTES, "r")) == 2101
    assert fetched == [str(tmp_path / "format.json")]


def test_a_large_table_is_left_in_its_parts(tmp_path, monkeypatch):
    store = Store(str(tmp_path))
    for case_id in "abc":
        store.append(NOTES, notes(case_id), "r")
    parts = set(tmp_path.rglob("*.parquet"))
    size = sum(part.stat().st_size for part in parts)
    monkeypatch.setattr("evalclimb.ground.store.store.MOST_MERGED_BYTES", size - 1)

    store.compact("r")

    assert set(tmp_path.rglob("*.parquet")) == parts


def write_and_compact(url, writer):
    store = Store(url)
    for number in range(40):
        store.append(NOTES, notes(f"{writer}{number}"), "r")
        if number % 4 == 0:
            store.compact("r")


def test_two_processes_that_write_and_compact_lose_and_double_nothing(tmp_path):
    context = multiprocessing.get_context("spawn")
    writers = [context.Process(target=write_and_compact, args=(str(tmp_path), w)) for w in "ab"]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    assert [writer.exitcode for writer in writers] == [0, 0]
    stored = [note.case_id for note in Store(str(tmp_path)).read(NOTES, "r")]
    assert sorted(stored) == sorted(f"{w}{number}" for w in "ab" for number in range(40))


def test_the_first_scored_attempt_counts(tmp_path):
    store, key = Store(str(tmp_path)), TrialKey("v", "c", 0)
    place = {"run": "r", **key._asdict()}
    for outcome, cost in (("api_error", 0), ("answered", 1), ("answered", 2), ("timed_out", 0)):
        trial = Trial(**place, step="s", started_at=now(), outcome=outcome, cost_usd=cost)
        store.append(TRIALS, [trial], "r")
    for passed in (False, True):
        store.append(GRADES, [Grade(**place, grader="g", panel="p", passed=passed)], "r")

    score = read_scores(store, "r")[key]
    assert (score.passed, score.cost_usd) == (False, 1)
