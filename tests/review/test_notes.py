"""From logged conversations and people's notes to drafted graders."""

import re

import pytest
from ruamel.yaml import YAML

from evalclimb.engine.dataset.reviews import OVERALL, Question
from evalclimb.engine.dataset.shown_outputs import SHOWN_OUTPUTS, ShownOutput
from evalclimb.ground.base.conversation import Output
from evalclimb.presentation.review.server import ReviewApi, view_of
from evalclimb.stages.cases.purge import purge_cases
from evalclimb.stages.cases.review.queue import ReviewQueue
from evalclimb.stages.cases.review.sheet import export_sheet, import_sheet
from evalclimb.stages.validation import drafting
from evalclimb.tasks import graders as grader_tasks
from tests.documents import document_block, number_on, pdf
from tests.evals import number_in
from tests.graders.doubles import JUDGE, built, judging, rubric, validated
from tests.review.browsing import chromium, served, sign_in
from tests.review.conversations import chat, logged_eval, order_chat, read, write
from tests.scripted import Fail
from tests.scripted.media import files_in

__all__ = ["chromium", "sign_in"]


def examples(request):
    found = re.findall(r"<example_(\d+)-\w+>(.*?)</example_\1-", request.user, re.DOTALL)
    return {int(number): text for number, text in found}


def grouping(**words):
    """A script that puts an example in each mode whose word it holds."""

    def script(request):
        modes = [
            {
                "name": name,
                "examples": [n for n, text in examples(request).items() if word in text],
                "criterion": f"The assistant is right about the {name}.",
                "needs": "nothing",
                "check": "judge",
                "value": "",
            }
            for name, word in words.items()
        ]
        return {"failure_modes": modes}

    return script


def noted(path, note_for):
    """Fails the conversations whose number gets a note, and passes the others."""
    queue = ReviewQueue(built(path))
    notes = {it: note_for(number_in(queue.subject(it)[0].input)) for it in queue.for_notes}
    queue.save([queue.review("A", it, not note, note=note) for it, note in notes.items()])
    return queue


def drafted(path):
    return YAML(typ="safe").load(path.with_name("graders.draft.yaml"))["graders"]


@pytest.mark.parametrize("turn", ["first", "last", "each", "whole"])
@pytest.mark.slow
def test_whole_conversations_reach_the_page_the_sheet_and_draft(
    prefect, cli, server, write_eval, tmp_path, turn
):
    server.script = grouping(date="Monday")
    path = logged_eval(write_eval, map(order_chat, range(16)), source={"turn": turn})
    queue = ReviewQueue(built(path))
    export_sheet(queue, tmp_path / "a.csv", "A")

    result = cli("draft", path, "--model", JUDGE)

    asked = queue.in_order()[:16]
    assert asked == list(queue.for_notes)
    on_page = [view_of(queue, question, "A").model_dump_json() for question in asked]
    in_sheet = [row["conversation"] + row["reply"] for row in read(tmp_path / "a.csv")[:16]]
    (request,) = server.requests
    for texts in (on_page, in_sheet, examples(request).values()):
        numbers = [int(re.search(r"order (\d+)\?", text)[1]) for text in texts]
        assert sorted(numbers) == list(range(16))
        for number, text in zip(numbers, texts, strict=True):
            assert re.search(
                f"Name {number}.*find_order.*shipped-{number}.*Monday.*Thanks", text, re.S
            )
    assert "the model's own" in " ".join(result.out.split())
    assert drafted(path)[0]["sees"] == ["transcript"]


def test_imported_notes_the_prompt_and_uncut_replies_reach_the_model(
    prefect, cli, server, write_eval, tmp_path
):
    server.script = grouping(date="wrong day", tone="curt")
    long = "a " * 20_000 + "THE MIDDLE" + " z" * 20_000
    chats = [order_chat(n, long if n == 5 else "Soon.") for n in range(31)]
    path = logged_eval(write_eval, chats, ["sealed", "heldout"], review={"instructions": "A shop."})
    cli("review", path, "--export", tmp_path / "a.csv", "--reviewer", "A")
    rows = [row for row in read(tmp_path / "a.csv") if row["question"].startswith("Is this case")]
    notes = {n: f"#{n}: " + ("wrong day", "curt", "curt")[n % 3] for n in range(30)} | {30: "odd"}
    write(tmp_path / "a.csv", [r | {"note": notes[number_in(r["conversation"])]} for r in rows])
    assert cli("review", path, "--import", tmp_path / "a.csv", "--json").json["imported"] == 31

    result = cli("draft", path, "--model", JUDGE, "--json").json

    sent = "".join(request.user for request in server.requests)
    assert [n for n, note in notes.items() if f">{note}<" not in sent] == [0] and long in sent
    assert all("You track parcels." in r.system and "A shop." in r.system for r in server.requests)
    assert [(it["name"], it["count"]) for it in result["failure_modes"]] == [
        ("tone", 20),
        ("date", 9),
    ]
    assert (result["notes"], result["unused_notes"], len(result["ungrouped"])) == (30, 1, 1)
    names = [criterion["name"] for criterion in drafted(path)[0]["criteria"]]
    assert names == ["tone", "date", "addresses the request"]
    assert "#1: curt" not in path.with_name("graders.draft.yaml").read_text()


def test_a_conversation_too_long_for_a_cell_goes_on_in_the_next(write_eval, tmp_path):
    long = "=" * 70_000
    queue = ReviewQueue(built(logged_eval(write_eval, [order_chat(1, long)])))

    export_sheet(queue, tmp_path / "a.csv", "A")

    row = read(tmp_path / "a.csv")[0]
    parts = [row["reply"], row["reply, part 2"], row["reply, part 3"]]
    assert long in "".join(part.removeprefix("'") for part in parts)
    assert all(len(part) < 32_767 and part[0] != "=" for part in parts)
    write(tmp_path / "a.csv", [row | {"verdict": "fail", "note": "rambles"}])
    assert import_sheet(queue, tmp_path / "a.csv", None) == 1


def test_any_number_of_notes_is_read_in_batches_that_share_their_modes(
    prefect, cli, server, write_eval, monkeypatch
):
    def limited(request):
        if len(request.user) > 6000:
            return Fail(400, message="prompt is too long")
        if len(answered) == 4 and not outages:
            outages.append(request)
            return Fail(529)
        answered.append(request)
        return grouping(**{"Date" if answered[1:] else "date": "wrong day"})(request)

    answered, outages, server.script = [], [], limited
    monkeypatch.setattr(grader_tasks, "BATCH_CHARACTERS", drafting.BATCH_CHARACTERS // 12)
    path = logged_eval(
        write_eval, [order_chat(n, "x" * (7000 if n == 1 else 9)) for n in range(150)]
    )
    queue = noted(path, lambda n: "wrong day" if n % 5 else "")

    result = cli("draft", path, "--model", JUDGE, "--json").json

    assert [(it["name"], it["count"]) for it in result["failure_modes"]] == [("date", 119)]
    assert [queue.cases[case].input for case in result["unread"]] == ["Where is order 1?"]
    assert result["transcripts"] == 150 and outages
    assert sum(len(examples(request)) for request in answered) == 119
    assert all("date: The assistant is right" in request.user for request in answered[1:])


def test_a_model_that_fails_on_everything_is_soon_given_up(prefect, cli, server, write_eval):
    server.script = lambda request: {"failure_modes": "none"}

    result = cli("draft", logged_eval(write_eval, map(order_chat, range(20))), "--model", JUDGE)

    assert result.code == 4 and len(server.requests) < 12


@pytest.mark.parametrize(("passed", "grader"), [((), "contains"), ((3,), "rubric")])
def test_a_cheap_check_fails_nothing_that_people_passed(
    prefect, cli, server, write_eval, passed, grader
):
    def author(request):
        (mode,) = grouping(apology="grovels")(request)["failure_modes"]
        return {"failure_modes": [mode | {"check": "lacks", "value": "sorry"}]}

    server.script = author
    chats = [chat(f"Order {n}?", "Sorry." if n in (1, 2, *passed) else "Soon.") for n in range(20)]
    path = logged_eval(write_eval, chats)
    noted(path, lambda n: "grovels" if n in (1, 2) else "")

    (mode,) = cli("draft", path, "--model", JUDGE, "--json").json["failure_modes"]

    assert mode["grader"] == grader


def test_the_first_conversations_are_a_varied_and_fair_sample(write_eval):
    chats = [order_chat(n) if n < 20 else chat(f"Order {n}?", "Soon.") for n in range(100)]
    for seed in range(4):
        queue = ReviewQueue(built(logged_eval(write_eval, chats, seed=seed, store=f"s{seed}")))
        with_tools = [bool(shown.output.tool_calls) for shown in queue.for_notes.values()]
        assert any(with_tools[:8]) and 3 <= sum(with_tools[:20]) <= 5


def test_it_says_when_notes_stop_showing_new_problems(write_eval):
    queue = ReviewQueue(built(logged_eval(write_eval, map(order_chat, range(30)))))
    waiting = list(queue.for_notes)

    def after(*notes):
        queue.save([queue.review("A", waiting.pop(), it is None, note=it or "") for it in notes])
        return view_of(queue, waiting[0], "A")

    first = ["Booked the flight without confirmation", "Cancelled the flight without a reason"]
    view = after(*first, "books flight without confirming.", *[None] * 18, "")
    assert (view.problems, view.saturated) == (first, False)
    assert "after 1 more" in view.progress

    assert "you can stop" in after("\n".join(first)).progress
    assert not view_of(queue, waiting[0], "B").problems
    assert not after(f"{first[0]}\nRude").saturated


def test_labelled_cases_and_evals_with_a_judge_are_not_read_for_notes(write_eval):
    for graders in ([{"type": "exact"}], [rubric()]):
        path = logged_eval(write_eval, map(order_chat, range(3)), graders=graders)
        assert not ReviewQueue(built(path)).for_notes


def test_passes_and_fails_check_only_a_judge_that_reads_the_conversation(server, write_eval):
    server.script = judging(lambda request: "Monday" in request.user, lambda request: "Bye.")
    chats = [order_chat(n, "Never." if n < 4 else "On Monday.") for n in range(12)]
    noted(logged_eval(write_eval, chats, source={"turn": "last"}), lambda n: "rude" * (n < 4))

    def compared(sees):
        graders = [rubric(sees=sees)]
        path = logged_eval(write_eval, chats, source={"turn": "last"}, graders=graders)
        return [it.agreement for it in validated(path).against_people]

    assert compared("answer") == []
    assert [(it.true_positives, it.true_negatives) for it in compared("transcript")] == [(8, 4)]


def test_conversations_that_open_alike_each_take_a_note_and_a_label(
    prefect, cli, server, write_eval
):
    server.script = grouping(date="wrong day")
    chats = [chat("hi!" if n % 2 else "Hi", "Hello.") + order_chat(n) for n in range(6)]
    path = logged_eval(write_eval, chats, build={})
    queue = ReviewQueue(built(path))
    assert (len(queue.cases), len(queue.for_notes)) == (1, 6)
    queue.save([queue.review("A", it, False, note="wrong day") for it in list(queue.for_notes)[:4]])

    (mode,) = cli("draft", path, "--model", JUDGE, "--json").json["failure_modes"]

    assert mode["count"] == 4
    context = built(logged_eval(write_eval, chats, build={}, graders=[rubric(sees="transcript")]))
    assert sum(it.criterion not in ("", OVERALL) for it in ReviewQueue(context).in_order()) == 6
    purge_cases(context.eval_file, context.history, list(queue.cases))
    assert not context.store.read(SHOWN_OUTPUTS)


def test_draft_and_a_judge_get_the_attachments_of_every_turn(prefect, cli, server, write_eval):
    def sent(number):
        return [document_block(pdf(number, pages=4)), {"type": "text", "text": f"Bill {number}?"}]

    def pairs_sent():
        numbers = [[*map(number_on, files_in(request.body))] for request in server.requests]
        server.requests.clear()
        return sorted({pair for it in numbers for pair in zip(it[::2], it[1::2], strict=True)})

    chats = [chat(sent(n), "Ten.", sent(n + 100), "Two.") for n in range(5)]
    source, pairs = {"attachments": True, "turn": "whole"}, [(n, n + 100) for n in range(5)]
    server.script = grouping(total="Ten")
    cli("draft", logged_eval(write_eval, chats, source=source), "--model", JUDGE)
    assert (len(server.requests), pairs_sent()) == (3, pairs)

    server.script = judging(lambda request: True)
    judged = {"app": {"logged": True}, "graders": [rubric(sees="transcript")]}
    cli("run", logged_eval(write_eval, chats, source=source, **judged))
    assert pairs_sent() == pairs


def test_whole_conversations_that_open_alike_each_count(prefect, cli, server, write_eval):
    topics = ("my refund", "a lost parcel", "the wrong size", "an invoice")
    chats = [chat("Hi", "Hello.", f"It is about {topic}.", topic) for topic in topics]
    server.script = judging(lambda request: "refund" not in request.user)
    judged = {"app": {"logged": True}, "graders": [rubric(sees="transcript")]}
    path = logged_eval(write_eval, chats, source={"turn": "whole"}, **judged)

    result = cli("run", path, "--sealed", "--json").json

    assert (result["scored"], result["score"]) == (4, 0.75)


def test_labels_of_logs_with_no_passages_do_not_count_against_a_judge(server, write_eval):
    server.script = judging(lambda request: "<context>" in request.user, lambda request: "Bye.")
    chats, rows = [*map(order_chat, range(4))], "input,answer,label\nWhy?,Because.,yes\n"
    noted(logged_eval(write_eval, chats), lambda n: "")
    graders, labels = [rubric(sees=["context", "transcript"])], [{"path": "labels.csv"}]
    path = logged_eval(write_eval, chats, graders=graders, validation={"labels": labels})
    path.with_name("labels.csv").write_text(rows)

    assert validated(path).against_people == []


def test_a_label_file_does_not_bring_back_a_purged_case(server, write_eval):
    server.script = judging(lambda request: True, lambda request: "Bye.")
    chats = [chat(f"Where is order {n}?", "Soon.") for n in range(4)]
    sections = {"graders": [rubric()], "validation": {"labels": [{"path": "labels.csv"}]}}
    context = built(path := logged_eval(write_eval, chats, **sections))
    ids = {number_in(it.input): it.id for it in ReviewQueue(context).cases.values()}
    rows = f"Where is order 0?,Private,no\n{ids[1]},Private,no\nWhere is order 2?,Public,no\n"
    path.with_name("labels.csv").write_text(f"input,answer,label\n{rows}")
    path.write_text(f"{path.read_text()}\n# case {ids[0]}: a note\n")
    purge = purge_cases(context.eval_file, context.history, [ids[0], ids[1]])

    validated(path)

    assert purge.still_in == [str(path), str(path.with_name("labels.csv"))]
    sent = "".join(request.user for request in server.requests)
    assert "Public" in sent and "Private" not in sent


@pytest.mark.slow
def test_an_agents_diff_is_on_the_page_and_in_the_sheet(write_eval, sign_in, tmp_path):
    context = built(
        write_eval([{"text": "Fix it.", "answer": "", "part": "train"}], graders=[rubric()])
    )
    (case_id,) = ReviewQueue(context).cases
    output = Output(answer="Done.", diff="-<b>old</b>\n+new")
    context.store.append(SHOWN_OUTPUTS, [ShownOutput.of(case_id, output)])
    queue = ReviewQueue(context)
    queue.save([queue.review("A", Question(case_id), True)])
    export_sheet(queue, tmp_path / "a.csv", "A")
    assert output.diff in read(tmp_path / "a.csv")[0]["reply"]
    with served(ReviewApi(queue)) as link:
        page = sign_in(link)
        page.get_by_text("Replies").click()
        assert page.locator(".judged pre").inner_text() == output.diff
