import json
from pathlib import Path

import pytest

from evalclimb import Eval, EvalclimbError
from tests.confirm.desk import (
    LABELS,
    PATCH,
    answer,
    filled,
    read_sheet,
    sort,
    ticket,
    truth,
    write_desk,
    write_sheet,
)
from tests.evals import number_in, table
from tests.scripted import Fail, Say
from tests.scripted.script import text_of

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("prefect")]


def test_from_44_tickets_to_an_applied_gain(cli, server, write_eval, tmp_path):
    server.script = sort
    path, sheet = write_desk(write_eval), tmp_path / "pairs.csv"

    climb = cli("climb", path, "--json").json
    assert climb["winner"] != climb["baseline"] and not climb["forced"]
    assert (climb["recommend"], climb["sealed"]["gain"]) == (False, None)
    assert len({r.user for r in server.requests}) == 44
    assert "evalclimb confirm" in cli("apply", path).err
    assert "no confirmation yet" in cli("confirm", path, "--status").err

    before = len(server.requests)
    begun = cli("confirm", path, "--export", sheet, "--json")
    rows, asked = read_sheet(sheet), server.requests[before:]
    assert "200 fresh inputs takes about 400 calls" in begun.err
    assert (begun.code, begun.json["inputs"], len(rows), len(asked)) == (0, 200, 40, 400)
    assert min(number_in(request.user) for request in asked) == 1000
    assert all(row["answer_a"] != row["answer_b"] and not row["a_right"] for row in rows)
    pairs = table(path, "confirm_pairs")
    assert pairs.winner_is_a.sum() == 20

    # The pairs that flatter the winner come back first.
    easy = [row for row in rows if number_in(row["input"]) % 20 < 5]
    part = cli("confirm", path, "--import", write_sheet(sheet, [*map(filled, easy)]), "--json")
    assert (part.code, part.json["labelled"]) == (3, len(easy))
    assert (part.json["gain"], part.json["interval"], part.json["recommend"]) == (None, None, False)
    report = Path(part.json["report"]).read_text("utf-8")
    assert "ship yet" in report and not any(row["input"] in report for row in rows)
    assert "blind" in cli("show", path, pairs.case_id[0]).err
    assert cli("runs", path, "--json").json["runs"][0]["gain"] is None
    with pytest.raises(EvalclimbError, match="blind"):
        Eval(path).trials(part.json["run"])
    assert cli("apply", path).code == 1

    write_sheet(sheet, [*map(filled, rows)])
    result = cli("confirm", path, "--import", sheet, "--add-cases", "--json").json
    low, high = result["interval"]
    assert 0 < low < 0.2 < high and result["recommend"] and result["labelled"] == 40
    assert "labelled pairs," not in report
    report = Path(result["report"]).read_text("utf-8")
    assert "Ship this change" in report and "Of 40 labelled pairs," in report
    assert "held-out afresh" in report and "Score by round" not in report
    assert "winner, trial 1" in cli("show", path, pairs.case_id[0]).out
    assert len(server.requests) == before + 400
    assert cli("apply", path).code == 0 and PATCH in (tmp_path / "prompt.md").read_text()

    Eval(write_desk(write_eval, proof="sealed")).build()
    cases = Eval(path).cases()
    assert len(cases) == 44 + result["added"] > 70 and set(cases.split) == {"train", "heldout"}
    assert list(cases.expected) == list(map(truth, cases.input))


def test_logged_conversations_are_played_to_their_end(cli, server, write_eval, tmp_path):
    def script(request):
        if "scenario" in (request.schema or {}).get("properties", ()):
            return {"scenario": "You want a refund."}
        if "You want a refund." in request.system:
            return "Order 7 please. ###STOP###"
        return answer(text_of(request.turns[0]["content"]), PATCH in request.system)

    def chat(n):
        turns = zip(["user", "assistant", "user"], [ticket(n), "Which?", "Order 7"], strict=True)
        return json.dumps({"messages": [{"role": role, "content": it} for role, it in turns]})

    server.script, model = script, {"model": "claude-haiku-5-5"}
    path = write_desk(
        write_eval,
        files={"chats.jsonl": "\n".join(map(chat, range(1000, 1100)))},
        app=model | {"system": "prompt.md", "user": model},
        build={"draft_scenarios": model},
        confirm={"traffic": [{"path": "chats.jsonl"}]},
    )
    assert cli("climb", path, "--force").code == 0
    before = len(server.requests)

    assert cli("confirm", path, "--export", tmp_path / "pairs.csv").code == 0

    assert sum("Order 7 please" in it.user for it in server.requests[before:]) == 200
    assert all("You want a refund." in row["input"] for row in read_sheet(tmp_path / "pairs.csv"))


def test_the_gate_offers_a_confirmation_and_then_asks_what_it_can_show(cli, server, write_eval):
    server.script = sort
    refused = cli("noise", write_desk(write_eval, proof="sealed"), "--json").json
    assert not refused["ready"] and "`climb.proof: confirm`" in " ".join(refused["advice"])

    path = write_desk(write_eval, inbox=1000)
    ready, finer = (cli("noise", path, "--min-gain", g, "--json").json for g in (0.1, 0.008))
    assert ready["ready"] and 0.04 < ready["confirm"]["best_floor"] < 0.07 and not finer["ready"]

    before = len(server.requests)
    stale = write_desk(write_eval, inbox=0)
    assert "none of its 2 inputs is fresh" in cli("climb", stale).err
    assert len(server.requests) == before


def test_the_floors_hold_when_most_answers_change(cli, server, write_eval, tmp_path):
    def churning(request):
        """The patch fixes three tickets in ten, breaks one, and gives four another wrong label."""
        before, after = [(1, 0), (1, 0), (1, 0), (0, 1), *[(1, 2)] * 4, (0, 0), (0, 0)][
            number_in(request.user) % 10
        ]
        return LABELS[
            (number_in(request.user) + (after if PATCH in request.system else before)) % 4
        ]

    path, sheet, server.script = write_desk(write_eval), tmp_path / "pairs.csv", churning
    gate = cli("climb", path, "--json").json["noise"]
    unlabelled = cli("confirm", path, "--export", sheet, "--json").json
    write_sheet(sheet, [*map(filled, read_sheet(sheet))])
    low, high = cli("confirm", path, "--import", sheet, "--json").json["interval"]

    half_width = (high - low) / 2
    assert gate["confirm"]["best_floor"] < half_width < unlabelled["floor"] < gate["floor"]
    # It counts every changed answer as a fix or a break, and here half of them are.
    assert unlabelled["floor"] < 2 * half_width


def test_an_interrupted_confirmation_goes_on_and_more_labels_are_an_opening(
    cli, server, write_eval, tmp_path
):
    server.script = sort
    path = write_desk(write_eval, files={"more.csv": "text\n7 Write to kim@example.org now"})
    cli("climb", path)
    before = len(server.requests)
    sources = [{"path": name, "input": "text"} for name in ("inbox.csv", "more.csv")]
    write_desk(write_eval, confirm={"traffic": sources, "labels": 25})

    assert cli("confirm", path, "--plan", "--json").json["calls"] == 402
    assert "needs about 402 calls" in cli("confirm", path, "--budget-calls", 100).err
    server.script = lambda r: sort(r) if len(server.requests) < before + 100 else Fail(401)
    assert cli("confirm", path).code == 4
    assert cli("confirm", path, "--status", "--json").json["finding"] == "unfinished"

    server.script, levels, inputs = sort, [], []
    for flags in ([], ["--more"]):
        sheet = tmp_path / f"{len(flags)}.csv"
        assert cli("confirm", path, "--export", sheet, *flags).code == 0
        assert cli("apply", path).code == 1
        rows = [filled(row) for row in read_sheet(sheet)]
        result = cli("confirm", path, "--import", write_sheet(sheet, rows), "--json").json
        levels.append(result["level"])
        inputs += [row["input"] for row in rows]

    assert levels == [0.95, 0.975] and len(set(inputs)) == result["labelled"] == 50
    assert len(server.requests) < before + 402 + 20
    assert not any("kim@" in request.user for request in server.requests)


def test_a_grader_that_needs_no_answer_decides_alone(cli, server, write_eval):
    def script(request):
        return "sales" if PATCH in request.system or number_in(request.user) % 2 else "It is sales."

    server.script = script
    one_word = {"type": "regex", "pattern": "^(billing|delivery|returns|account|sales)$"}
    path = write_desk(write_eval, inbox=60, graders=[one_word])
    cli("climb", path)

    result = cli("confirm", path, "--json").json

    assert (result["gain"], result["labelled"], result["recommend"]) == (0.5, 0, True)
    assert cli("confirm", path, "--afresh", "--json").json["opening"] == 2
    assert not table(path, "cases").duplicated(["case_set", "id"]).any()


def test_the_winners_own_failures_count_against_it(cli, server, write_eval, tmp_path):
    def script(request):
        n = number_in(request.user)
        is_cut_off = PATCH in request.system and n >= 1000 and n % 20 > 9
        return Say("bil", stop_reason="max_tokens") if is_cut_off else sort(request)

    server.script = script
    path, sheet = write_desk(write_eval, inbox=40), tmp_path / "pairs.csv"
    cli("climb", path, "--min-gain", 0.3)
    assert cli("confirm", path, "--export", sheet, "--json").json["app_failures"] is None
    rows = [filled(row) for row in read_sheet(sheet)]

    result = cli("confirm", path, "--import", write_sheet(sheet, rows), "--json").json

    assert result["gain"] == pytest.approx(0.2 - 0.5) and result["app_failures"] == 20
    assert result["finding"] == "worse"


def test_a_sheet_with_one_bad_row_saves_nothing(cli, server, write_eval, tmp_path):
    server.script = sort
    path, sheet = write_desk(write_eval, inbox=40), tmp_path / "pairs.csv"
    cli("climb", path, "--min-gain", 0.3)
    cli("confirm", path, "--export", sheet)
    *rows, last = map(filled, read_sheet(sheet))
    faults = {
        "b_right: it is empty": [last | {"b_right": ""}],
        "'maybe' is no verdict": [last | {"a_right": "maybe"}],
        "no pair of confirm-": [last | {"id": "p-0"}],
        "'bills' is not one of the labels": [last | {"right_label": "bills"}],
        "contradicts": [last | {"a_right": "no", "right_label": last["answer_a"]}],
        "labelled differently": [last, last | {"a_right": "yes", "b_right": "yes"}],
    }

    for message, bad in faults.items():
        refused = cli("confirm", path, "--import", write_sheet(sheet, rows + bad))
        assert refused.code == 2 and message in refused.err
    assert cli("confirm", path, "--status", "--json").json["labelled"] == 0

    write_sheet(sheet, [last, *rows], delimiter=";")
    first = cli("confirm", path, "--import", sheet, "--json").json
    assert first["gain"] == pytest.approx(0.2)
    write_sheet(sheet, [row | {"a_right": "no", "b_right": "no"} for row in rows])
    changed = cli("confirm", path, "--import", sheet)
    assert "Labels have changed since a result of +20.0" in changed.out


def test_the_sheet_asks_for_a_label_only_if_the_answers_are_labels(
    cli, server, write_eval, tmp_path
):
    server.script = lambda request: it if (it := sort(request)) == truth(request.user) else "Sorry."
    path, sheet = write_desk(write_eval, inbox=40), tmp_path / "pairs.csv"
    cli("climb", path, "--min-gain", 0.3)

    cli("confirm", path, "--export", sheet)

    rows = read_sheet(sheet)
    assert rows and "right_label" not in rows[0]
    write_sheet(sheet, [row | {"right_label": "billing"} for row in rows])
    refused = cli("confirm", path, "--import", sheet)
    assert refused.code == 2 and "right_label is not enough" in refused.err
