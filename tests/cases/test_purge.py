import json
import re
from contextlib import suppress

import pytest

from evalclimb.engine.trials.trial import TRIALS, Trial
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen, now
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.store.erasure import CASE_TABLES, Quotes
from evalclimb.ground.store.runs import load_result, save_result, save_variant
from evalclimb.ground.store.store import Store
from evalclimb.stages.cases.builder import Sources, build_case_set
from tests.cases.conftest import Builder

PRIVATE = 'I am Zebulon Quill of Old Marsh Farm,\nand my "insulin" parcel has gone missing again'


class Finding(Frozen):
    why: str


def test_purge_leaves_no_text_and_the_case_does_not_return(build, cli):
    rows = [{"input": PRIVATE}, {"input": f"{PRIVATE}. Thanks"}, {"input": "Where is my order?"}]
    build(rows)
    build([*rows, {"input": "A second version"}])
    store = build.context.store
    doomed = next(case for case in build.cases.values() if "Zebulon" in case.input)
    trial = {
        "run": "r",
        "variant": "v",
        "repeat": 0,
        "step": "",
        "started_at": now(),
        "outcome": "answered",
    }
    store.append(
        TRIALS, [Trial(case_id=c.id, answer=c.input, **trial) for c in build.cases.values()], "r"
    )
    save_result(store, "r", Finding(why="It fails on: i am zebulon quill of old marsh. Fix that."))
    save_variant(
        store, "r", Variant(files={"prompt.md": f"Example: {PRIVATE}"}, model=None, effort=None)
    )
    store.put("reports/run-20260101-120000-abcd.html", PRIVATE.encode())

    result = cli("purge", build.folder, doomed.id[:8], "--json").json
    assert (result["purged"], result["reports"], result["rows"]["trials"]) == ([doomed.id], 1, 1)
    assert "zebulon" not in build.stored_text
    assert len(store.read(TRIALS)) == 2
    assert load_result(store, "r", Finding).why == "It fails on: [purged]. Fix that."

    assert (build(rows).cases, build(rows).purged) == (1, 2)
    assert "zebulon" not in build.stored_text
    assert "Purged 1 case" in cli("purge", build.folder, doomed.id).out


def test_purge_reaches_the_turns_that_hold_the_case_as_history(build):
    texts = ["Good morning", "Hello", PRIVATE, "Sorry", "And now?", "Soon", "Bye"]
    chat = [
        {"role": ["user", "assistant"][at % 2], "content": text} for at, text in enumerate(texts)
    ]
    build([{"messages": chat[:5]}])
    build(([{"messages": chat[:5]}], {"turn": "each"}))
    build.purge(build.cases[PRIVATE].id)
    build(([{"messages": chat}, {"messages": chat[-1:]}], {"turn": "each"}))
    assert "zebulon" not in build.stored_text


def test_an_unknown_id_purges_nothing(build):
    build([{"input": "one"}])
    before = build.files
    for name in ("", "0000000000"):
        with pytest.raises(InputError, match="nothing was purged"):
            build.purge(build.cases["one"].id, name)
    assert build.files == before


def test_part_of_a_sentence_without_spaces_is_a_quote():
    case = Case(id="c", input="我的信用卡昨天在北京机场被偷了请帮我冻结")
    scrubbed = Quotes([case], []).scrub("It fails on 信用卡昨天在北京机场被偷 too.")
    assert "北京" not in scrubbed and scrubbed.startswith("It fails on ")


def test_a_purge_that_is_interrupted_at_any_table_is_finished_by_the_next(tmp_path, monkeypatch):
    erase_from, tables = Store._erase_from, ["lineage", "results", *CASE_TABLES]
    for last in tables:
        (folder := tmp_path / last).mkdir()
        build = Builder(folder)
        rows = [{"input": PRIVATE}, {"input": "Where is my order?"}]
        build(rows)
        build((rows, {"redact": True}), redact_patterns={"street": "Old Marsh Farm"})
        (doomed,) = (case.id for text, case in build.cases.items() if "Zebulon" in text)
        save_result(build.context.store, "r", Finding(why="See: of Old Marsh Farm, and my insulin"))

        def interrupted(store, table, *more, last=last):
            erase_from(store, table, *more)
            if table == last:
                raise KeyboardInterrupt
            return True

        with monkeypatch.context() as patched, suppress(KeyboardInterrupt):
            patched.setattr(Store, "_erase_from", interrupted)
            build.purge(doomed)
        build.purge(doomed)

        assert not re.search("zebulon|marsh", build.stored_text), last


def test_quotes_of_a_cases_files_and_tool_calls_are_purged(build):
    address = "Zebulon Quill, Old Marsh Farm, Little Snoring"
    note = "needs insulin twice a day at home"
    call = {"name": "lookup", "arguments": {"to": address}}
    case = {"input": "Where is it?", "fixtures": {"a.txt": note}, "logged": {"tool_calls": [call]}}
    build([case, {"input": "Hello"}])
    save_result(build.context.store, "r", Finding(why=f"It sent {address}, who {note}."))

    build.purge(build.cases["Where is it?"].id)

    assert load_result(build.context.store, "r", Finding).why == "It sent [purged], who [purged]."


def test_a_purged_record_that_a_block_delivers_again_stays_out_under_a_new_redaction(build):
    def pull(**keys):
        spec = {"name": "eval", "app": {"logged": True}, "build": keys}
        spec["cases"] = [{"block": "logs", "kind": "ticket"}]
        (build.folder / "eval.yaml").write_text(json.dumps(spec))
        sources = Sources(build.context.eval_file, build.context.history)
        sources.add_pulled(0, [str(log)])
        return build_case_set(sources)

    log = build.folder / "log.jsonl"
    log.write_text("".join(json.dumps({"input": text}) + "\n" for text in (PRIVATE, "Any news?")))
    pull()
    build.purge(build.cases[PRIVATE].id)

    assert pull(redact_patterns={"street": "Old Marsh Farm"}).purged == 1
    assert "zebulon" not in build.stored_text
