import gzip
import json
import os
import sqlite3
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import pytest
from s3fs import S3FileSystem

from evalclimb.api.runtime import open_context
from evalclimb.blocks import FileSource, Record, S3Source, SqlSource
from evalclimb.ground.base.errors import InputError, TransientError
from evalclimb.ground.formats.files import find_files
from evalclimb.stages.cases.watermark import Watermark, advance_watermark, load_watermark, spool
from tests.service.conftest import DATABASE_PASSWORD
from tests.service.processes import free_ports


@pytest.fixture
def take(tmp_path, write_eval):
    """Pulls a source as a build does, and gives the new files' content by name."""
    context = open_context(write_eval())

    def pull(source, commit=True):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        watermark = load_watermark(context.history, "source")
        receipts = spool(source.read(watermark), watermark, "source", folder)
        if commit:
            advance_watermark(context.history, receipts, datetime.now(UTC))
        return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    return pull


def rows(files):
    return [json.loads(line) for line in files.get("rows.jsonl", b"").splitlines()]


def texts(files):
    return sorted(row["text"] for row in rows(files))


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def database(request, tmp_path):
    """Gives a source over an empty table, and a function that adds a row to it."""
    if request.param == "sqlite":
        url, mark = f"sqlite:///{tmp_path}/chats.db", "?"
        execute = sqlite3.connect(tmp_path / "chats.db", isolation_level=None).execute
    else:
        server = request.getfixturevalue("postgres")
        url, mark, execute = server.url, "%s", server.execute
    execute("DROP TABLE IF EXISTS chats")
    execute("CREATE TABLE chats (id integer, created_at timestamptz, text text)")

    def add(row_id, day, text):
        at = day and f"{day} 12:00:00+00:00"
        execute(f"INSERT INTO chats VALUES ({mark}, {mark}, {mark})", (row_id, at, text))

    return SqlSource(url=url, query="SELECT * FROM chats; "), add


def test_a_row_is_taken_once_however_late_or_often_it_comes(database, take):
    source, add = database
    add(1, "2026-03-01", "first")
    assert texts(take(source)) == ["first"]
    assert take(source) == {}

    add(1, "2026-03-01", "first")
    add(2, "2026-03-01", "same instant")
    add(3, "2019-01-01", "years late")
    add(4, None, "no time")
    add(5, "2026-03-02", "sent twice")
    add(5, "2026-03-02", "sent twice")
    assert texts(take(source)) == ["no time", "same instant", "sent twice", "years late"]
    assert take(source) == {}


@pytest.mark.parametrize("spell", [str.lower, str.upper])
def test_the_id_and_time_columns_match_in_any_case(database, take, spell):
    source, add = database
    add(1, "2026-03-01", "first")
    source.query = f'SELECT id AS "{spell("id")}", created_at AS "{spell("at")}", text FROM chats'
    source.id_column, source.time_column = "Id", spell("at").swapcase()
    assert (texts(take(source)), take(source)) == (["first"], {})


def test_the_watermark_stays_until_it_is_committed(database, take):
    source, add = database
    add(1, "2026-03-01", "first")
    assert texts(take(source, commit=False)) == texts(take(source)) == ["first"]


def test_a_lookback_bounds_how_late_a_row_can_be(database, take):
    source, add = database
    source.lookback_days = 7
    add(1, "2026-03-20", "first")
    take(source)
    add(2, "2026-03-15", "late")
    add(3, "2026-03-01", "too late")
    assert texts(take(source)) == ["late"]


def test_a_parameter_is_bound_not_pasted(database, take):
    source, add = database
    add(1, "2026-03-01", "it's 100% mine; -- :x")
    add(2, "2026-03-01", "other")
    source.query = "SELECT * FROM chats WHERE text = :wanted -- only ours"
    source.parameters = {"wanted": "it's 100% mine; -- :x"}
    assert texts(take(source)) == ["it's 100% mine; -- :x"]


def test_a_missing_column_or_parameter_is_named(database, take):
    source, _ = database
    with pytest.raises(InputError, match="sent_at"):
        take(source.model_copy(update={"time_column": "sent_at"}))
    with pytest.raises(InputError, match="team"):
        take(source.model_copy(update={"query": "SELECT * FROM chats WHERE text = :team"}))


@pytest.mark.slow
def test_json_columns_stay_json_and_other_values_become_text(postgres, take):
    query = """SELECT 1 AS id, '2026-03-01 12:00Z'::timestamptz AS created_at,
        '[{"role": "user"}]'::jsonb AS messages, 1.10 AS amount"""
    [row] = rows(take(SqlSource(url=postgres.url, query=query)))
    assert (row["messages"], row["amount"]) == ([{"role": "user"}], "1.10")
    assert datetime.fromisoformat(row["created_at"]) == datetime(2026, 3, 1, 12, tzinfo=UTC)


def test_a_database_error_never_quotes_the_password(take):
    pytest.importorskip("psycopg")
    [port] = free_ports()
    for url, error in [
        (f"postgresql+psycopg://team:{DATABASE_PASSWORD}@127.0.0.1:{port}/db", TransientError),
        (f"postgresql+psycopg://team:{DATABASE_PASSWORD}", InputError),
        (f"nosuchdialect://team:{DATABASE_PASSWORD}@127.0.0.1/db", InputError),
    ]:
        with pytest.raises(error) as raised:
            take(SqlSource(url=url, query="SELECT 1"))
        assert DATABASE_PASSWORD not in str(raised.value)


def test_a_file_is_taken_when_it_is_new_or_changed_whatever_its_date(tmp_path, take):
    logs = tmp_path / "logs"
    (logs / "old").mkdir(parents=True)
    source = FileSource(path=str(logs))
    (logs / "b.jsonl").write_bytes(b"one\n")
    (logs / "_SUCCESS").write_bytes(b"done")
    (logs / ".b.jsonl.part").write_bytes(b"half")
    assert take(source) == {"b.jsonl": b"one\n"}

    (logs / "old/a.jsonl").write_bytes(b"late\n")
    os.utime(logs / "old/a.jsonl", (0, 0))
    assert take(source) == {"a.jsonl": b"late\n"}

    (logs / "b.jsonl").write_bytes(b"one\ntwo\n")
    assert take(source) == {"b.jsonl": b"one\ntwo\n"}
    assert take(source) == {}


@pytest.mark.parametrize(
    ("path", "problem"), [("logs", "absolute"), ("/no/such/logs", "not exist")]
)
def test_a_wrong_folder_is_an_error_not_an_empty_pull(take, path, problem):
    with pytest.raises(InputError, match=problem):
        take(FileSource(path=path))


@pytest.mark.slow
def test_s3_objects_are_taken_once_and_a_wrong_key_or_bucket_is_an_error(s3, take):
    folder, packed = s3.folder(), gzip.compress(b"one\n")
    source = S3Source(url=f"{folder}/**/*.gz", **s3.keys)
    assert take(source) == {}
    s3.fs.pipe({f"{folder}/z/b.gz": packed, f"{folder}/notes.txt": b"no"})
    assert take(source) == {"b.gz": packed}
    s3.fs.pipe(f"{folder}/a/a.gz", packed)
    assert list(take(source)) == ["a.gz"]
    assert take(source) == {}
    for wrong in ({"secret_access_key": "wrong"}, {"url": "s3://no-such-bucket/logs"}):
        with pytest.raises(OSError):
            take(S3Source(**{"url": folder, **s3.keys, **wrong}))


@pytest.mark.slow
def test_an_s3_source_needs_no_right_outside_its_prefix(s3, take, monkeypatch):
    keys, folder = s3.keys | {"access_key_id": "reader"}, "s3://team/logs/chat"
    assert take(S3Source(url=folder, **keys)) == {}
    s3.fs.pipe({f"{folder}/{name}": b"text\nhi\n" for name in ("a.csv", "day/b.csv")})
    with pytest.raises(PermissionError):
        take(S3Source(url="s3://team/logs", **keys))
    for name, value in keys.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    S3FileSystem.clear_instance_cache()
    counts = {"": 2, "/": 2, "/*.csv": 1, "/**/*.csv": 2, "/d*/*.csv": 1, "/a.csv": 1}
    try:
        for ending, count in counts.items():
            assert len(take(S3Source(url=folder + ending, **keys), commit=False)) == count
            assert len(find_files(folder + ending, ".")) == count
    finally:
        S3FileSystem.clear_instance_cache()


def test_a_key_is_stored_only_as_a_hash(tmp_path):
    [receipt] = spool([Record("ann@example.com", {"text": "hi"})], Watermark(), "s", tmp_path)
    assert "ann" not in receipt.model_dump_json()
    assert "ann@example.com" in Watermark([receipt.key])
