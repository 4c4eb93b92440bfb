import codecs
import gzip
import io
import json
import subprocess
import sys
from datetime import UTC, date, datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.fields import as_time
from evalclimb.stages.cases.preview import preview

ROWS = [
    ('Café "Zoë", naïve;\n{"a": 1}', "007"),
    ("{# {{x}} {% ${x} =1+1", "NA"),
    ("null", "No"),
    ("It\u2019s 5 €", "1.10"),
]
COLUMNS = {"input": "ticket text", "expected": "team"}


def delimited(separator=",", header=("ticket text", "team")):
    quoted = [['"' + cell.replace('"', '""') + '"' for cell in row] for row in ROWS]
    return "".join(separator.join(row) + "\n" for row in [header, *quoted])


def workbook(rows, formats=None):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("Tickets")
    for row in rows:
        sheet.append(row)
    for cell, pattern in (formats or {}).items():
        sheet[cell].number_format = pattern
    book.save(content := io.BytesIO())
    return content.getvalue()


def parquet(records):
    pq.write_table(pa.Table.from_pylist(records), content := io.BytesIO())
    return content.getvalue()


RECORDS = [{"ticket text": text, "team": team} for text, team in ROWS]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)
SAVED = {
    "csv": delimited(),
    "semicolons": delimited(";"),
    "tabs": delimited("\t"),
    "declared separator": "sep=|\n" + delimited("|"),
    "spaces after commas": delimited(", "),
    "windows": delimited().replace("\n", "\r\n").encode("cp1252"),
    "bom": delimited().encode("utf-8-sig"),
    "utf-16": delimited("\t").encode("utf-16"),
    "header case": delimited(header=(" TICKET_TEXT", "Team ")),
    "title and blank rows": "Tickets, March\nTeam,\n\n" + delimited() + ",\n\nTotal,4\n",
    "gzip": gzip.compress(delimited().encode()),
    "xlsx": workbook([["Tickets"], [], [None, "Ticket Text", "Team"], *[[None, *r] for r in ROWS]]),
    "parquet": parquet(RECORDS),
    "json lines": LINES,
    "json lines, bom and blanks": codecs.BOM_UTF8 + LINES.replace("}\n", "}\r\n\r\n").encode(),
    "json lines, utf-16": LINES.encode("utf-16"),
    "json list": json.dumps(RECORDS, indent=2),
    "json pages": json.dumps({"data": RECORDS[:2]}) + json.dumps({"data": RECORDS[2:]}),
    "json wrapper by hand": '{"cases": [\n' + LINES.replace("}\n{", "},\n{") + "]}",
    "json number": LINES.replace('"1.10"', "1.10"),
    "yaml": "".join(f"- ticket text: {json.dumps(text)}\n  team: {team}\n" for text, team in ROWS),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_gives_the_same_cases_however_it_was_saved(read, way):
    assert [(case.input, case.expected) for case in read(SAVED[way], **COLUMNS).cases] == ROWS


def test_a_single_column_keeps_its_commas(read):
    assert [case.input for case in read("text\nHi, you\nBye; now\n").cases] == [
        "Hi, you",
        "Bye; now",
    ]


def test_spreadsheet_numbers_and_dates_are_as_shown(read):
    rows = [
        ["text", "answer"],
        ["a", 7],
        ["b", 1.1],
        ["c", 0.15],
        ["d", date(2024, 3, 1)],
        ["e", 0.1 + 0.2],
    ]
    found = read(workbook(rows, {"B2": "000", "B3": "0.00", "B4": "0%"}))
    assert [case.expected for case in found.cases] == ["007", "1.10", "15%", "2024-03-01", "0.3"]
    with pytest.raises(InputError, match="Its sheets: Sheet, Tickets"):
        read(workbook(rows), sheet="March")


def test_another_encoding_is_asked_for_and_then_read(read):
    content = "text,label\nГде мой заказ? Он должен был прийти вчера,доставка\n".encode("cp1251")  # noqa: RUF001
    assert "set the source's `encoding`" in read(content).notes[-1]
    found = read(content, encoding="cp1251")
    assert (found.cases[0].expected, len(found.notes)) == ("доставка", 1)


def test_valid_utf8_is_never_taken_for_another_encoding(read):
    assert read("text,label\n© late à,a\n✅ my,a\n").cases[0].input == "© late à"


@pytest.mark.parametrize("key", ["input", "expected", "tags"])
def test_a_missing_column_lists_those_found(read, key):
    with pytest.raises(
        InputError, match=f"{key}: there is no column 'queue'.*'ticket text', 'team'"
    ):
        read(delimited(), **COLUMNS | {key: "queue"})


def test_bad_rows_are_reported_and_the_others_read(read):
    found = read('text,label\none,a\ntwo, too,b\nthree\n,c\n"four,d\nfive,e\n', "t.csv")
    assert [case.input for case in found.cases] == ["one", "five"]
    reasons = {item.place.rpartition("t.csv, ")[2]: item.reason for item in found.skipped}
    assert "it has 3 cells, and the header has 2" in reasons["row 3"]
    assert "it has 1 cell," in reasons["row 4"]
    assert "is empty" in reasons["row 5"]
    assert "quotes do not pair up" in reasons["row 6"]


def test_bad_lines_are_reported_and_the_others_read(read):
    deep = b'{"text": ' + b"[" * 101 + b"]" * 101 + b"}"
    lines = [
        b'{"text": "cut',
        b'{"text": "one"}',
        b"7",
        deep,
        b'{"text": "\xe9"}',
        b'{"text": "two"}',
    ]
    found = read(b"\n".join(lines))
    assert [case.input for case in found.cases] == ["one", "two"]
    reasons = " ".join(item.reason for item in sorted(found.skipped, key=lambda item: item.place))
    assert all(
        part in reasons for part in ("not valid JSON", "not an object", "100 levels", "not UTF-8")
    )


def test_a_list_larger_than_the_buffer_is_streamed(read, monkeypatch):
    monkeypatch.setattr("evalclimb.ground.formats.json_records._CHUNK", 7)
    records = [{"text": f"é{'x' * n}", "meta": [True, None, -1.5e10]} for n in range(30)]
    assert [c.input for c in read(json.dumps(records)).cases] == [r["text"] for r in records]


def test_a_table_can_name_its_other_columns(read):
    row = {
        "s": "Late",
        "b": "Very",
        "m": {"k": "x, y"},
        "who": 7,
        "said": "Sorry",
        "docs": ["d"],
        "at": "2024-03-01",
    }
    keys = {"tags": "m.k", "group": "who", "logged": "said", "context": "docs", "created_at": "at"}
    one, other = read([row, row | {"s": "Lost"}], input=["s", "b"], **keys).cases
    assert (one.input, one.tags, one.expected) == ("Late\n\nVery", ("x", "y"), None)
    assert (one.logged.answer, one.logged.context, one.created_at.month) == ("Sorry", ("d",), 3)
    assert one.group == other.group != ""


@pytest.mark.parametrize(
    ("text", "time"),
    [
        ("27/Feb/24 10:01 PM", datetime(2024, 2, 27, 22, 1, tzinfo=UTC)),
        ("05/Jun/20 12:44", datetime(2020, 6, 5, 12, 44, tzinfo=UTC)),
        ("Oct/22/24 5:33 PM", datetime(2024, 10, 22, 17, 33, tzinfo=UTC)),
        ("2024-03-01T10:00:00+01:00", datetime(2024, 3, 1, 9, tzinfo=UTC)),
        ("1709287200000000000", datetime(2024, 3, 1, 10, tzinfo=UTC)),
        ("5/9/2025 18:57", None),
        ("soon", None),
    ],
)
def test_a_time_is_read_or_left_unknown(text, time):
    assert as_time(text) == time


ALIASES = "".join(f"- &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"\n" * 1_000_000) * 30, "unpacks to more than"),
        (gzip.compress(delimited().encode())[:-9], "cannot be read"),
        ('{"text": ' + "[" * 50_000, "100 levels"),
        ('[{"text": "a"},', "never ends"),
        (f"- &a0 x\n{ALIASES}", "aliases expand"),
        ("- input: a\n\texpected: b\n", "line 2: not valid YAML"),
        (b"PK\x03\x04 broken", "not a readable xlsx"),
        (b"PAR1 broken", "not a readable Parquet"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a type of file"),
        (bytes(range(1, 256)) * 9, "not a type of file"),
        ("", "gives no cases"),
    ],
    ids=range(11),
)
def test_an_unreadable_file_is_refused_with_its_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_record_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("evalclimb.ground.formats.json_records.MAX_RECORD_CHARS", 100)
    monkeypatch.setattr("evalclimb.ground.formats.json_records._CHUNK", 50)
    records = [{"text": "a"}, {"text": "b"}, {"text": "x" * 500}, {"text": "c"}]
    found = read(records)
    assert (len(found.cases), "limit for one record" in found.skipped[0].reason) == (3, True)
    with pytest.raises(InputError, match="limit for one record"):
        read(json.dumps(records))


@pytest.mark.parametrize("at", range(3))
def test_an_oversized_line_loses_only_itself(read, monkeypatch, at):
    monkeypatch.setattr("evalclimb.ground.formats.json_records.MAX_RECORD_CHARS", 100)
    monkeypatch.setattr("evalclimb.ground.formats.json_records._CHUNK", 50)
    records = [{"text": "a"}, {"text": "b"}]
    found = read([*records[:at], {"text": "x" * 500}, *records[at:]])
    assert ([case.input for case in found.cases], len(found.skipped)) == (["a", "b"], 1)


def test_a_control_character_is_text(read):
    assert read("text,label\nPress \x03 to stop,a\n").cases[0].input == "Press \x03 to stop"


@pytest.mark.parametrize("nested", [False, True])
def test_a_parquet_dictionary_is_measured_before_it_is_unpacked(read, nested):
    texts = pa.DictionaryArray.from_arrays(pa.array([0] * 500), ["x" * 1_000_000])
    column = pa.ListArray.from_arrays([0, 500], texts) if nested else texts
    table, content = pa.table({"text": column}), io.BytesIO()
    pq.write_table(table, content, compression="zstd", store_schema=False)
    with pytest.raises(InputError, match="unpacks to more than"):
        read(content.getvalue())


def test_parquet_keeps_lists_objects_and_gaps(read):
    asked = [{"role": "user", "content": "Hi"}]
    rows = [{"input": asked, "expected": ["a", "b"], "n": 1}, {"input": asked, "expected": None}]
    found = read(parquet(rows * 600))
    assert [(it.input, it.expected) for it in found.cases] == [("Hi", "a"), ("Hi", None)] * 600


def test_a_no_break_space_is_refused_only_where_yaml_needs_a_plain_one(read):
    assert read("- input: |\n    Hi\n    \xa0- you\n").cases[0].input == "Hi\n\xa0- you\n"
    with pytest.raises(InputError, match=r"line 4: .*U\+00A0"):
        read("- input: |\n    Hi\n- input: a\n  expected:\xa0b\n")


def test_folders_and_globs_take_visible_data_files(tmp_path):
    for name in ("a.csv", "sub/b.csv", ".hidden/c.csv", "README.md", "~$a.csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"text,label\n{name},x\n")
    for path in (tmp_path, tmp_path / "**/*.csv"):
        assert [case.input for case in preview(path).cases] == ["a.csv", "sub/b.csv"]
    with pytest.raises(InputError, match="no such file"):
        preview(tmp_path / "*.tsv")


@pytest.mark.slow
def test_preview_of_an_eval_stores_nothing_and_needs_no_prefect(write_eval):
    path = write_eval()
    command = [sys.executable, "-X", "importtime", "-m", "evalclimb", "preview", path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    found = json.loads(done.stdout)
    assert (found["format"], len(found["cases"]), found["skipped"]) == ("table", 40, [])
    assert " prefect" not in done.stderr
    assert not (path.parent / ".evalclimb").exists()


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "shown"), [([], r"caf\xe9"), (["--json"], r"caf\u00e9")])
def test_preview_escapes_the_letters_that_its_terminal_lacks(tmp_path, monkeypatch, flags, shown):
    (tmp_path / "t.csv").write_text("text\ncafé\n", "utf-8")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "evalclimb", "preview", tmp_path / "t.csv", *flags]
    assert shown in subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_preview_prints_no_control_characters(cli, tmp_path):
    (tmp_path / "t.csv").write_text("text,label\n\x1b[2J[red]hi,a\nragged\n")
    out = cli("preview", tmp_path / "t.csv").out
    assert "?[2J[red]hi" in out
    assert "row 3: it has 1 cell," in out


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        ("input", {}),
        ("input", {"expected": "team"}),
        ("question", {}),
        ("asked", {"input": ["asked"], "expected": "team"}),
    ],
)
def test_a_table_keeps_how_a_case_is_graded_whatever_names_its_input(read, column, keys):
    header = f"{column},{keys.get('expected', 'expected')},Must Pass,expects_refusal,also_accepted"
    rows = [
        f"{header},graders",
        'One,a,TRUE,,b,"[{""type"": ""regex"", ""pattern"": ""a""}]"',
        "Two,,no,yes,,",
        "Three,c,perhaps,,,",
    ]
    found = read("\n".join(rows), "cases.csv", **keys)

    assert [
        (case.must_pass, case.expects_refusal, case.also_accepted, len(case.graders))
        for case in found.cases
    ] == [(True, False, ("b",), 1), (False, True, (), 0)]
    assert "must_pass" in found.skipped[0].reason
