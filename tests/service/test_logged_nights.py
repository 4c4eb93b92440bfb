"""A logged night grades the records that are new, whatever they answer."""

import json
import shutil
import sqlite3

import pytest

from evalclimb.blocks import FileSource, SqlSource
from tests.service.parity import rows
from tests.service.saving import saved

pytestmark = pytest.mark.usefixtures("prefect")

COLUMNS = {"input": "question", "expected": "gold", "logged": "response"}
NOTHING_NEW = "No production answer"


def day(number=None, wrong=0, said="dunno", size=60):
    """The same questions each day. With a `number`, each record has an id and a time."""
    return [
        {
            "question": f"{row['text']} from a{at}@example.com",
            "gold": "yes",
            "response": said if at % 60 < wrong else "yes",
            "split": "train",
        }
        | ({"request_id": f"r{number}-{at}", "ts": f"2027-01-0{number}T10:00Z"} if number else {})
        for at, row in enumerate(rows(size))
    ]


class Log:
    def __init__(self, folder, write_eval, cli):
        self.folder, self._write_eval, self._cli = folder, write_eval, cli
        folder.mkdir()
        self.read({"path": str(folder)})

    def read(self, source, **keys):
        self.eval_file = self._write_eval(
            app={"logged": True},
            cases=[source | COLUMNS | {"split": "split"} | keys],
            graders=[{"type": "exact"}],
        )

    def write(self, name, records, mode="w"):
        with (self.folder / f"{name}.jsonl").open(mode) as file:
            file.writelines(json.dumps(record) + "\n" for record in records)

    def rename(self, old, new):
        (self.folder / f"{old}.jsonl").rename(self.folder / f"{new}.jsonl")

    def night(self):
        night = self._cli("nightly", self.eval_file, "--json").json
        if NOTHING_NEW in night["findings"].get("inconclusive", ""):
            return NOTHING_NEW
        return night["verdict"], round(night["score"], 2)


@pytest.fixture
def log(tmp_path, write_eval, cli):
    return Log(tmp_path / "logs", write_eval, cli)


def a_file_a_day(log, number, records):
    log.write(f"day{9 - number}", records)  # the newest is read first


def appended(log, number, records):
    log.write("app", records, "a")


def overwritten(log, number, records):
    log.write("app", records)


def rotated(log, number, records):
    if number > 1:
        log.rename("app", f"old{number}")
    log.write("app", records)


@pytest.mark.parametrize(
    ("add", "has_ids", "is_block"),
    [
        (a_file_a_day, True, False),
        (a_file_a_day, False, False),
        (appended, False, False),
        (overwritten, True, False),
        (overwritten, False, False),
        (rotated, False, False),
        (a_file_a_day, False, True),
        (appended, True, True),
    ],
)
@pytest.mark.slow
def test_a_night_scores_the_whole_day(log, add, has_ids, is_block):
    if is_block:
        log.read(saved(FileSource(path=str(log.folder))))

    def night(number, **answers):
        add(log, number, day(number if has_ids else None, **answers))
        return log.night()

    assert night(1, wrong=6) == ("steady", 0.9)
    assert night(2, wrong=6, said="not sure") == ("steady", 0.9)
    assert night(3, wrong=36) == ("regression", 0.4)
    # New questions do not hide the answers that are as wrong as yesterday.
    assert night(4, wrong=36, size=120) == ("regression", 0.4)
    if has_ids or add is not overwritten:
        assert night(5, wrong=36, size=120) == ("regression", 0.4)
    assert log.night() == NOTHING_NEW


@pytest.mark.parametrize("number", [1, None])
@pytest.mark.slow
def test_records_that_are_read_again_are_not_new(log, cli, number, monkeypatch):
    log.read({"path": str(log.folder)}, redact=False)
    log.write("app", day(number))
    assert log.night() == ("steady", 1)

    log.rename("app", "old")
    log.write("old", day(number)[::-1])
    log.read({"path": str(log.folder)}, redact=True)
    monkeypatch.setattr("evalclimb.stages.cases.builder._reader", lambda: "improved")
    told = cli("nightly", log.eval_file)
    assert (told.code, (told.out + told.err).count(NOTHING_NEW)) == (3, 1)

    # A build in between takes nothing from the night, which grades only the 30 new records.
    log.write("app", day(number and 2, wrong=60, size=30))
    cli("build", log.eval_file)
    assert log.night() == ("regression", 0)


@pytest.mark.parametrize(("add", "size"), [(appended, 30), (overwritten, 60)])
@pytest.mark.slow
def test_a_store_that_kept_no_marks_goes_on(log, tmp_path, add, size):
    add(log, 1, day())
    assert log.night() == ("steady", 1)
    [marks] = tmp_path.rglob("log_files")
    shutil.rmtree(marks)
    add(log, 2, day(wrong=size // 2, size=size))
    assert log.night() == ("regression", 0.5)


def test_a_moving_window_gives_only_the_records_that_it_gained(log):
    log.write("week", day(1))
    assert log.night() == ("steady", 1)
    rated = [record | {"rating": 5} for record in day(1)[10:]]
    log.write("week", day(2, wrong=15, size=30) + rated)
    assert log.night() == ("regression", 0.5)


@pytest.mark.slow
def test_each_new_row_of_a_database_is_graded(log, tmp_path):
    execute = sqlite3.connect(tmp_path / "log.db", isolation_level=None).execute
    execute("CREATE TABLE log (id integer primary key, question, gold, response, split)")
    query = "SELECT *, '2027-01-01 10:00' AS created_at FROM log"
    log.read(saved(SqlSource(url=f"sqlite:///{tmp_path}/log.db", query=query)))

    def night(records):
        for record in records:
            execute("INSERT INTO log VALUES (null, :question, :gold, :response, :split)", record)
        return log.night()

    assert night(day(wrong=6)) == ("steady", 0.9)
    assert night(day(wrong=6)) == ("steady", 0.9)
    assert night(day(wrong=36)) == ("regression", 0.4)
    assert night([]) == NOTHING_NEW


@pytest.mark.slow
def test_answers_that_a_drifted_judge_graded_stay_new(log, write_eval, server):
    rubric = {"type": "rubric", "model": "claude-sonnet-5-6", "criteria": ["It says yes."]}
    source = {"path": str(log.folder), "split": "split"} | COLUMNS
    write_eval(app={"logged": True}, cases=[source], graders=[rubric])

    def judge(is_sound):
        def vote(request):
            is_right = "<answer>yes</answer>" in request.user
            return {"c1": {"evidence": "", "verdict": "yes" if is_right == is_sound else "no"}}

        return vote

    log.write("day1", day(1))
    server.script = judge(is_sound=True)
    assert log.night() == ("steady", 1)
    log.write("day2", day(2, wrong=30))
    server.script = judge(is_sound=False)
    assert log.night()[0] == "judge_drift"

    server.script = judge(is_sound=True)
    assert log.night() == ("regression", 0.5)
