"""Better reading and redaction change cases' ids, and must lose nothing that a store knew."""

import json
import re
import tarfile
from pathlib import Path

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.admit import unreviewed
from evalclimb.engine.dataset.case_sets import latest_cases
from evalclimb.stages.cases.builder import Sources, build_case_set
from evalclimb.stages.cases.redaction.redactor import Redactor
from tests.release.conftest import latest_release

MARK = re.compile(r"zz[a-h]{5}")
"""Each conversation has a word of its own."""


@pytest.mark.parametrize("edited", ["", "before the upgrade", "after the upgrade"])
def test_every_case_keeps_its_split_its_reviews_and_its_purge(tmp_path, edited):
    with tarfile.open(Path(__file__).parent / "57a2306" / "misread-logs.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = json.loads((tmp_path / "cases.json").read_text())
    context = open_context(tmp_path)
    if edited == "after the upgrade":
        build_case_set(Sources(context.eval_file, context.history))
    if edited:
        header, *rows = (tmp_path / "tickets.csv").read_text("utf-8").splitlines()
        (tmp_path / "tickets.csv").write_text("\n".join([header, "New", *rows[::-1]]), "utf-8")

    result = build_case_set(Sources(context.eval_file, context.history))

    cases = list(latest_cases(context.history))
    today = {mark[0]: case for case in cases if (mark := MARK.search(case.input))}
    marked = {mark[0]: old for old in before if (mark := MARK.search(old["input"]))}
    kept = {mark: old for mark, old in marked.items() if not old["purged"]}
    assert len(marked) - len(kept) >= 15
    assert sum(today[mark].id != old["id"] for mark, old in kept.items()) >= 25
    assert {mark: today[mark].split for mark in kept} == {
        m: old["split"] for m, old in kept.items()
    }
    assert unreviewed(context.history, [today[mark].id for mark in kept]) == 0
    everything = "".join(case.model_dump_json() for case in cases)
    assert [mark for mark in marked.keys() - kept if mark in everything] == []
    new = [case.id for case in cases if case.input == "New"]
    assert (len(new), unreviewed(context.history, new), result.set_aside) == (
        bool(edited),
        len(new),
        [],
    )

    # The release took the app's one instruction for the input of several logs, and put it in train.
    assert {case.split for case in cases if case.source.startswith("langfuse_prompt")} == {"train"}

    # One conversation, exported in several formats, was several cases.
    (merged,) = (case for case in cases if case.source.startswith("alike/"))
    splits = {old["split"] for old in before if old["source"].startswith("alike/")}
    assert len(splits) > 1
    assert merged.split == next(split for split in ("train", "heldout") if split in splits)


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_table_that_is_now_redacted_keeps_its_splits_reviews_and_purges(tmp_path, is_edited):
    with tarfile.open(Path(__file__).parent / "58e7b6f" / "tables.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    before = json.loads((tmp_path / "cases.json").read_text())
    kept = {old["input"].split()[0]: old for old in before if not old["purged"]}
    for table in tmp_path.glob("*.csv") if is_edited else ():
        header, *rows = table.read_text().splitlines()
        table.write_text("\n".join([header, *rows[::-1]]))
    context = open_context(tmp_path)

    result = build_case_set(Sources(context.eval_file, context.history))

    cases = {case.input.split()[0]: case for case in latest_cases(context.history)}
    assert {it: case.split for it, case in cases.items()} == {it: kept[it]["split"] for it in kept}
    assert not {case.id for case in cases.values()} & {old["id"] for old in before}
    assert unreviewed(context.history, [case.id for case in cases.values()]) == 0
    assert result.purged == 8
    assert result.redacted.keys() == {"email", "card", "ip", "address", "birth_date", "name"}


@latest_release
@pytest.mark.parametrize("edit", ["none", "reversed", "purged records return later"])
def test_numbered_addresses_and_redacted_ips_keep_splits_reviews_and_purges(
    released, recorded, edit
):
    context, tickets = (
        open_context(released.with_name("tickets.yaml")),
        released.parent / "tickets.csv",
    )
    header, *rows = tickets.read_text().splitlines()

    def build(rows):
        tickets.write_text("\n".join([header, *rows, ""]))
        return build_case_set(Sources(context.eval_file, context.history))

    if edit == "purged records return later":
        build(rows[4:])

    result = build(rows[::-1] if edit == "reversed" else rows)

    before = {case["input"].split()[0]: case for case in recorded("printed")["ticket_cases"]}
    cases = {case.input.split()[0]: case for case in latest_cases(context.history)}
    assert sum(cases[number].id != before[number]["id"] for number in before) == 8
    assert {n: case.split for n, case in cases.items()} == {n: before[n]["split"] for n in before}
    assert (result.purged, result.notes) == (4, [])
    assert unreviewed(context.history, [cases[str(number)].id for number in range(4, 14)]) == 0


def test_a_purge_holds_under_a_redactor_that_is_nothing_like_todays(cli, write_eval, monkeypatch):
    rows = [
        {"text": f"I am {name} and my PIN is 4821", "answer": "x"} for name in ("Ann", "Bob Ray")
    ]
    path = write_eval(rows, cases=[{"path": "cases.csv", "kind": "ticket"}])
    context = open_context(path)
    build_case_set(Sources(context.eval_file, context.history))
    doomed = next(case.id for case in latest_cases(context.history) if "Ann" in case.input)
    cli("purge", path, doomed)
    monkeypatch.setattr(Redactor, "text", lambda _, text: text.replace("4821", "<hidden>"))
    monkeypatch.setattr("evalclimb.stages.cases.builder._reader", lambda: "rewritten")

    build_case_set(Sources(context.eval_file, context.history))

    assert [case.input for case in latest_cases(context.history)] == [
        "I am Bob Ray and my PIN is <hidden>"
    ]
