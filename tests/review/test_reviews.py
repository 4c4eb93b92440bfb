import pytest
from openpyxl import load_workbook

from evalclimb.engine.dataset.admit import admit, unreviewed
from evalclimb.engine.dataset.case_sets import flag_cases
from evalclimb.engine.dataset.reviews import Question, Review, names_a_model
from evalclimb.ground.base.errors import InputError
from evalclimb.presentation.review.server import view_of
from evalclimb.stages.cases.review.queue import ReviewQueue
from evalclimb.stages.cases.review.sheet import export_sheet, import_sheet
from evalclimb.stages.cases.review.status import review_status
from tests.evals import number_in, odd_rows, parity, right
from tests.graders.doubles import built
from tests.review.conversations import read, write


@pytest.fixture
def queue(write_eval):
    return ReviewQueue(built(write_eval(odd_rows(6))))


def first(queue):
    return next(Question(case.id) for case in queue.cases.values() if case.input == "Is 1 odd?")


def say(queue, reviewer, verdict=True, answer=""):
    queue.save([queue.review(reviewer, first(queue), verdict, answer)])


def admitted(queue, context=None):
    context = context or queue.context
    cases = admit(context.eval_file, context.history, queue.cases.values())
    return {case.input: case.expected for case in cases}


def test_a_case_is_trusted_only_once_two_different_people_agree(queue):
    for name in ("Reviewer A", " reviewer  a", "claude-opus-5-6", "GPT-4o", "judge"):
        say(queue, name)
    assert unreviewed(queue.context.history, queue.cases) == 6

    say(queue, "Reviewer B", answer="YES")

    assert unreviewed(queue.context.history, queue.cases) == 5
    assert admitted(queue, queue.context.with_settings("review", required=2)) == {
        "Is 1 odd?": "yes"
    }


@pytest.mark.parametrize("name", ["Claude Martin", "Ai Tanaka", "Opusz", "Bota"])
def test_a_person_is_not_taken_for_a_model(queue, name):
    assert not names_a_model(queue.context.spec, name)


@pytest.mark.parametrize(
    ("spellings", "accepted"),
    [(("Paris.", "Paris"), ("Paris.", "Paris")), (("Yes.", "yes"), ("yes", "Yes."))],
)
def test_every_spelling_of_an_agreed_answer_is_accepted(queue, spellings, accepted):
    for name, spelling in zip("AB", spellings, strict=True):
        say(queue, name, answer=spelling)

    cases = admit(queue.context.eval_file, queue.context.history, queue.cases.values())
    case = next(case for case in cases if case.input == "Is 1 odd?")
    assert (case.expected, *case.also_accepted) == accepted


def test_a_disputed_case_leaves_until_a_majority_settles_its_answer(queue):
    say(queue, "A")
    say(queue, "B", answer="always")
    assert "Is 1 odd?" not in admitted(queue) and len(admitted(queue)) == 5

    say(queue, "C", answer="Always.")

    assert admitted(queue)["Is 1 odd?"] == "always"


def test_one_reviewer_changes_nothing_and_two_can_reject_a_case(queue):
    say(queue, "A", verdict=False)
    assert admitted(queue)["Is 1 odd?"] == "yes"

    say(queue, "B", verdict=False)

    assert "Is 1 odd?" not in admitted(queue)
    assert review_status(queue).rejected == [first(queue).case_id]


def test_requiring_reviews_that_do_not_exist_is_explained(queue):
    with pytest.raises(InputError, match="none of the 6 cases is admitted"):
        admitted(queue, queue.context.with_settings("review", required=2))


def test_undo_brings_back_the_answer_before_and_touches_no_one_elses(queue):
    say(queue, "A", answer="one")
    say(queue, "A", answer="two")
    say(queue, "B", answer="three")

    queue.undo("A")

    reopened = ReviewQueue(queue.context)
    assert [view_of(reopened, first(queue), name).own.answer for name in "AB"] == ["one", "three"]
    queue.undo("A")
    with pytest.raises(InputError, match="nothing to undo"):
        queue.undo("A")


def test_each_reviewer_gets_every_case_and_nothing_of_another(queue, tmp_path):
    queue.save([queue.review("Reviewer A", first(queue), True, "SECRET", note="SECRET")])
    export_sheet(queue, tmp_path / "b.csv", "B")

    shown = view_of(queue, first(queue), "B").model_dump_json() + (tmp_path / "b.csv").read_text()

    assert len(queue.in_order()) == len(read(tmp_path / "b.csv")) == 6
    assert "SECRET" not in shown and "Reviewer A" not in shown


def test_flagged_cases_come_first(queue):
    last = queue.in_order()[-1]

    flag_cases(queue.context.store, {last.case_id: "fails on every repeat"})

    assert queue.in_order()[0] == last


def test_agreement_is_reported_on_blind_answers_only(queue):
    for reviewer in "AB":
        queue.save([queue.review(reviewer, question, True) for question in queue.in_order()])
    say(queue, "B", answer="no")
    settling = ReviewQueue(queue.context, settling=True)
    assert settling.in_order() == [first(queue)]

    say(settling, "B")

    status = review_status(settling)
    assert status.cases["trusted"] == 6
    assert status.agreement[0].cases.mean == pytest.approx(5 / 6)


def test_no_cell_becomes_a_formula_and_answers_come_back_as_typed(write_eval, tmp_path):
    texts = ["=1+1", "+A1", "-2", "@SUM(A1)", "'=quoted", 'a,"b"\nc', "007"]
    rows = [{"text": f"{text} ?", "answer": "=old"} for text in texts]
    queue = ReviewQueue(built(write_eval(rows)))
    pairs = zip(queue.in_order(), texts, strict=True)
    queue.save([queue.review("=A", question, True, text, note=text) for question, text in pairs])

    export_sheet(queue, tmp_path / "out.csv", None)
    fresh = ReviewQueue(built(write_eval(rows, store="other")))

    assert not any(
        cell[:1] in tuple("=+-@") for row in read(tmp_path / "out.csv") for cell in row.values()
    )
    assert import_sheet(fresh, tmp_path / "out.csv", None) == 7
    assert {(r.reviewer, r.answer, r.note) for r in fresh.reviews} == {("=A", t, t) for t in texts}
    assert import_sheet(fresh, tmp_path / "out.csv", None) == 0
    with pytest.raises(InputError, match="new file"):
        export_sheet(queue, tmp_path / "out.csv", None)


def test_a_workbook_keeps_each_answer_as_text_and_goes_with_a_purge(cli, write_eval, tmp_path):
    texts = ["=1+1", "007", "#N/A", "a\x01 _x0041_\nb"]
    rows = [{"text": f"{text} ?", "answer": "old"} for text in texts]
    queue, book = ReviewQueue(built(write_eval(rows))), tmp_path / "out.xlsx"
    pairs = zip(queue.in_order(), texts, strict=True)
    queue.save([queue.review("A", question, True, text) for question, text in pairs])

    export_sheet(queue, book, None)
    fresh = ReviewQueue(built(write_eval(rows, store="other")))
    import_sheet(fresh, book, None)

    cells = [cell for row in load_workbook(book).active for cell in row if cell.value]
    assert {cell.data_type for cell in cells} == {"s"}
    assert {review.answer for review in fresh.reviews} == set(texts)
    cli("purge", write_eval(rows), next(iter(queue.cases)))
    assert not book.exists()


def test_a_sheet_filled_in_and_saved_with_semicolons_is_read(queue, tmp_path):
    export_sheet(queue, tmp_path / "a.csv", "A")
    rows = read(tmp_path / "a.csv")
    filled = [{"verdict": "Yes "}, {"verdict": "N"}, {"right_answer": "maybe"}, {}, {}, {}]
    write(tmp_path / "a.csv", [a | b for a, b in zip(rows, filled, strict=True)], delimiter=";")

    import_sheet(queue, tmp_path / "a.csv", None)

    assert [r.position for r in queue.reviews] == [
        (True, rows[0]["expected"]),
        (False, ""),
        (True, "maybe"),
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"verdict": "perhaps"}, "verdict: 'perhaps' is no verdict"),
        ({"id": "q-0"}, "no question of this eval has the id 'q-0'"),
        ({"reviewer": ""}, "reviewer: it is empty"),
        ({"verdict": "no", "right_answer": "x"}, "the verdict `no` says"),
    ],
)
def test_one_bad_row_imports_nothing(queue, tmp_path, cells, message):
    export_sheet(queue, tmp_path / "a.csv", "A")
    rows = [row | {"verdict": "yes"} for row in read(tmp_path / "a.csv")]
    write(tmp_path / "a.csv", [*rows[:-1], rows[-1] | cells])

    with pytest.raises(InputError, match=f"a.csv, row 7: {message}"):
        import_sheet(queue, tmp_path / "a.csv", None)
    assert not ReviewQueue(queue.context).reviews


@pytest.mark.slow
def test_imported_reviews_decide_what_a_run_scores(prefect, cli, server, write_eval, tmp_path):
    path = write_eval([row | {"part": "train"} for row in odd_rows(4)])
    cli("review", path, "--export", tmp_path / "all.csv")
    agreed, disputed, *_ = read(tmp_path / "all.csv")
    answers = [(agreed, "A", "ok"), (agreed, "B", "ok"), (disputed, "A", "x"), (disputed, "B", "y")]
    write(tmp_path / "in.csv", [r | {"reviewer": n, "right_answer": a} for r, n, a in answers])

    status = cli("review", path, "--import", tmp_path / "in.csv")
    result = cli("run", path, "--json").json

    assert "1 trusted, 1 disputed" in status.out and "A and B agree on 50.0%" in status.out
    assert (result["attempted"], result["unreviewed"]) == (3, 2)
    assert result["score"] == pytest.approx(1 / 3)


def test_a_case_with_no_answer_is_not_trusted_until_one_is_given(write_eval):
    app = {"model": "claude-haiku-5-5", "labels": ["is_odd", "is_even"]}
    queue = ReviewQueue(built(write_eval(odd_rows(2, answer=""), app=app)))
    case_id = first(queue).case_id
    queue.save([Review(reviewer=name, case_id=case_id, verdict=True) for name in "AB"])

    assert review_status(ReviewQueue(queue.context)).cases["unreviewed"] == 2
    with pytest.raises(InputError, match="Give the right answer"):
        say(queue, "A")
    for name in "AB":
        say(queue, name, answer="Is odd")
    assert admitted(queue)["Is 1 odd?"] == "is_odd"


def test_a_comment_with_no_answer_reaches_the_sheet(queue, tmp_path):
    queue.save([queue.review("A", first(queue), None, note="ask billing")])

    export_sheet(queue, tmp_path / "all.csv", None)

    [row] = [row for row in read(tmp_path / "all.csv") if row["note"]]
    assert (row["reviewer"], row["verdict"], row["note"]) == ("A", "", "ask billing")


@pytest.mark.slow
def test_one_reviewers_answers_give_a_provisional_run(prefect, cli, server, write_eval, tmp_path):
    server.script = right
    path = write_eval([row | {"part": "train"} for row in odd_rows(77, answer="")])
    cli("review", path, "--export", tmp_path / "a.csv", "--reviewer", "A")
    rows = read(tmp_path / "a.csv")
    answers = [row | {"right_answer": parity(number_in(row["conversation"]))} for row in rows]
    write(tmp_path / "a.csv", answers)
    cli("review", path, "--import", tmp_path / "a.csv")

    result = cli("run", path, "--json").json

    assert (result["scored"], result["score"], result["unreviewed"]) == (77, 1, 77)
