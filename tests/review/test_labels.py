"""Labels belong to a criterion's name, and none is dropped in silence."""

import pytest

from evalclimb import Eval
from evalclimb.engine.dataset.human_labels import human_labels
from evalclimb.engine.dataset.reviews import OVERALL
from evalclimb.stages.cases.review.queue import ReviewQueue
from tests.evals import number_in, parity
from tests.graders.doubles import CORRECT, JUDGE, built, part, rubric, vote
from tests.review.conversations import chat, logged_eval

REWORDED = CORRECT.replace("correctly", "fully correctly")
KIND = "The reply is kind."
CHATS = [chat(f"Is {n} odd?", parity(n) if n % 3 else "maybe") for n in range(30)]


@pytest.fixture(autouse=True)
def lenient_judge(prefect, server):
    """It fails made-up answers, and passes the ten that people fail."""

    def script(request):
        met = part(request, "answer") in ("yes", "no", "maybe")
        return vote(*[met] * len(request.schema["properties"]))

    server.script = script


@pytest.fixture
def with_criteria(write_eval):
    def write(*criteria, chats=CHATS, **sections):
        sections = {"graders": [rubric(*criteria)], "validation": {"cases": 1}} | sections
        path = logged_eval(write_eval, chats, **sections)
        Eval(path).build()
        return path

    return write


def label(path, reviewer="A", verdict=lambda number: number % 3 > 0, settling=False):
    queue = ReviewQueue(built(path), settling)
    asked = [it for it in queue.in_order() if it.criterion not in ("", OVERALL)]
    numbers = {it: number_in(queue.cases[it.case_id].input) for it in asked}
    queue.save([queue.review(reviewer, it, verdict(number)) for it, number in numbers.items()])
    return asked


def labels_of(path):
    context = built(path)
    found = human_labels(context.eval_file, context.history, [*ReviewQueue(context).cases.values()])
    return {name: len(labels) for name, labels in found.items()}


def test_a_reworded_criterion_is_held_to_the_same_labels(with_criteria):
    label(with_criteria({"name": "correct", "text": CORRECT}))

    path = with_criteria({"name": "correct", "text": REWORDED})

    (problem,) = Eval(path).validate().problems
    assert "rubric: correct" in problem and "catches none of the 10 failures" in problem
    queue = ReviewQueue(built(path))
    assert {queue.wording(question) for question in queue.answers_of("A")} == {REWORDED}


def test_a_judge_is_not_trusted_once_an_unnamed_criterion_has_lost_its_labels(with_criteria):
    label(with_criteria(CORRECT))

    (problem,) = Eval(with_criteria(REWORDED)).validate().problems

    assert "30 labels" in problem and f'`name: "{CORRECT}"`' in problem
    assert labels_of(with_criteria({"name": CORRECT, "text": REWORDED})) == {CORRECT: 30}
    assert labels_of(with_criteria({"name": "short", "text": REWORDED})) == {"short": 30}
    assert labels_of(with_criteria({"name": "short", "text": KIND})) == {"short": 30}


@pytest.mark.slow
def test_new_labels_replace_lost_ones_and_a_dropped_criterion_blocks_no_other(with_criteria):
    label(with_criteria(CORRECT, KIND), verdict=lambda number: True)

    dropped = Eval(with_criteria(KIND)).validate()
    label(with_criteria(KIND, REWORDED), verdict=lambda number: True)

    assert dropped.trusted and any(CORRECT in note for note in dropped.notes)
    assert Eval(with_criteria(KIND, REWORDED)).validate().trusted


def test_labels_whose_cases_have_left_are_lost_too(with_criteria):
    label(with_criteria(CORRECT))

    others = [chat(f"Say whether {n} is odd.", parity(n)) for n in range(100, 105)]
    (problem,) = Eval(with_criteria(CORRECT, chats=others)).validate().problems

    assert "30 labels" in problem and "have left the eval" in problem


def test_another_evals_labels_in_the_store_are_not_this_ones_loss(with_criteria):
    first = with_criteria(CORRECT)
    label(first)
    second = first.with_name("second.yaml")
    second.write_text(first.read_text().replace(CORRECT, KIND).replace('"test"', '"second"'))

    assert Eval(second).validate().trusted


def test_two_rubrics_that_use_one_name_for_different_texts_share_no_labels(with_criteria):
    graders = [rubric({"name": "ok", "text": CORRECT}, name="facts")]
    label(with_criteria(graders=graders))

    graders.append(rubric({"name": "ok", "text": KIND}, name="tone", model=JUDGE))

    assert labels_of(with_criteria(graders=graders)) == {"facts: ok": 30}


def test_a_disagreement_about_a_reply_is_listed_and_settled(cli, with_criteria):
    path = with_criteria({"name": "correct", "text": CORRECT})
    label(path, "A", lambda number: True)
    label(path, "B", lambda number: number != 3)

    listed = cli("review", path, "--status")
    before = Eval(path).validate()
    disputed = label(path, "A", lambda number: False, settling=True)

    assert "maybe" in listed.out and "correct: 1 yes, 1 no" in listed.out
    assert any("disagree on 1 label" in note for note in before.notes)
    assert len(disputed) == 1 and labels_of(path) == {"correct": 30}
    assert cli("review", path, "--status", "--json").json["reply_disputes"] == []


def test_a_label_file_may_be_for_one_criterion(cli, with_criteria):
    def validate(name):
        validation = {"cases": 1, "labels": [{"path": "l.csv", "criterion": name}]}
        path = with_criteria({"name": "correct", "text": CORRECT}, validation=validation)
        path.with_name("l.csv").write_text("input,answer,label\nq,maybe,no\nr,maybe,no\n")
        return cli("validate", path, "--json").json

    assert "rubric: correct" in validate("correct")["problems"][0]
    assert "no rubric has one of that name" in str(validate("corect"))


def test_more_replies_are_offered_once_those_on_offer_are_labelled(with_criteria):
    path = with_criteria(CORRECT, chats=[chat(f"Is {n} odd?", "yes") for n in range(70)])

    assert [len(label(path)) for _ in range(3)] == [30, 60, 70]
