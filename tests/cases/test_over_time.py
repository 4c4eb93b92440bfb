"""What a store has held decides where later cases go."""

import json
import random
from collections import defaultdict

import pytest

from evalclimb.engine.dataset.shared_wordings import shared_wordings
from evalclimb.ground.base.case import Case, case_id
from evalclimb.stages.cases import builder
from evalclimb.stages.cases.builder import Sources, build_case_set, seen_before


def sentences(count, words=(3, 12), seed=0):
    rng = random.Random(seed)
    vocabulary = ["".join(rng.choices("abcdefghijklmnop", k=5)) for _ in range(150)]
    return [" ".join(rng.sample(vocabulary, rng.randint(*words))) for _ in range(count)]


def rows(texts, **keys):
    return [{"input": text, **keys} for text in texts]


@pytest.mark.parametrize("texts", [sentences(60), [f"Is {n} odd?" for n in range(60)]])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("{text}", "{n} {text}"),
        ("{text}", "{text} Thanks"),
        ("{text}", "Re: [Ticket #{n}] {text}\n\nSent from my phone"),
        ("#{n}: {text}", "#9{n}: {text}"),
        ("{text}\n\nBest, the front desk", "{text}"),
    ],
)
def test_a_new_export_of_the_same_tickets_keeps_their_groups(build, texts, first, second):
    def export(form):
        exported = [form.format(n=1000 + n, text=text) for n, text in enumerate(texts)]
        build(rows(exported))
        cases = build.cases
        return [(cases[text].split, cases[text].group) for text in exported]

    assert export(first) == export(second)


def test_a_wording_stays_in_one_group_unless_there_are_too_few(build):
    def orders(wordings, numbers):
        return [f"{text} order {number} late" for text in wordings for number in numbers]

    many = sentences(40)
    build(rows(orders(many, range(5))))
    result = build(rows(orders(many, range(3, 9))))
    groups = defaultdict(set)
    for text, case in build.cases.items():
        groups[text.partition(" order")[0]].add(case.group)
    assert (result.shared_wordings, result.splits["sealed"]) == (None, 60)
    assert all(len(found) == 1 for found in groups.values())

    other = build.beside("other")
    result = other(rows(orders(sentences(12, seed=1), range(25))))
    caveat = shared_wordings(other.context.store, result.case_set).caveat
    assert result.splits == {"train": 150, "heldout": 75, "sealed": 75}
    assert "300 cases repeat 12 wordings" in caveat


def test_an_input_is_seen_if_any_case_ever_held_or_purged_resembles_it(build):
    gone, purged, kept, fresh = sentences(4, words=(10, 12))
    build(rows([gone, purged, f"{kept} 17"]))
    build.purge(build.cases[purged].id)
    build(rows([f"{kept} 17"]))
    seen = [gone, f"12. {gone}", gone.replace(" ", " x ", 1), f"#7 {purged}. Thanks", f"{kept} 18"]
    cases = [Case(id=case_id(text), input=text) for text in (*seen, fresh)]
    assert seen_before(build.context.history, cases) == set(map(case_id, seen))


def test_evals_that_share_a_store_keep_their_own_cases_and_share_a_purge(build):
    texts, other = sentences(8, words=(8, 9)), build.beside("other")
    build(rows(texts, split="train"))
    other(rows(texts[:2], split="sealed") + rows(texts[2:6]))
    assert [other.cases[text].split for text in texts[:6]] == ["sealed"] * 2 + ["train"] * 4
    assert [case.split for case in build.cases.values()] == ["train"] * 8

    build.purge(build.cases[texts[0]].id)
    assert other(rows(texts[:2])).purged == 1


def test_a_new_pattern_keeps_a_purge_and_a_later_purge_reaches_the_older_text(build):
    tickets = rows(["I am M-111, help", "Refund M-222", "Where is it?"]), {"kind": "ticket"}
    build(tickets)
    build.purge(build.cases["I am M-111, help"].id)
    assert build(tickets, redact_patterns={"member": r"M-\d+"}).purged == 1
    build.purge(build.cases["Refund [MEMBER_000001]"].id)
    assert "m-222" not in build.stored_text
    assert build(tickets).cases == 1


def chat(question, answer, at=None):
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]
    return {"messages": turns} | ({"created_at": at} if at else {})


@pytest.mark.parametrize("is_timed", [True, False])
def test_a_question_that_is_logged_again_keeps_its_case_and_takes_the_newest_answer(
    build, is_timed
):
    questions = sentences(12)

    def day(number):
        at = f"2027-01-0{number}T12:00:00Z" if is_timed else None
        return [chat(question, f"answer of day {number}", at) for question in questions]

    build(day(1))
    before = build.cases
    build([*day(3), *day(1), *day(2)] if is_timed else [*day(1), *day(2), *day(3)])

    for question, case in build.cases.items():
        assert (case.id, case.split) == (before[question].id, before[question].split)
        assert case.logged.answer == "answer of day 3"
        assert (case.created_at and case.created_at.day) == (3 if is_timed else None)


def pull(build, records, **settings):
    spec = {
        "name": "eval",
        "app": {"logged": True},
        "cases": [{"block": "logs"}],
        "build": settings,
    }
    (build.folder / "eval.yaml").write_text(json.dumps(spec))
    (pulled := build.folder / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    sources = Sources(build.context.eval_file, build.context.history)
    sources.add_pulled(0, [str(pulled)] if records else [])
    return build_case_set(sources)


def test_an_answer_in_a_later_pull_is_the_newest_even_if_it_was_given_before(build):
    for answer in ("good", "bad", "good", "good"):
        pull(build, [chat("Where is it?", answer)])

        assert build.cases["Where is it?"].logged.answer == answer


def test_pulled_cases_are_redacted_anew_and_keep_their_splits(build):
    texts = sentences(12)
    pull(build, [chat(f"{text} M-111, password: hunter22", "Hello M-111") for text in texts])
    splits = {text.partition(" M-")[0]: case.split for text, case in build.cases.items()}

    for patterns in ({"member": r"M-\d+"}, {"member": r"M-\d+", "unused": "zzz"}):
        pull(build, [], redact_patterns=patterns)

        cases = [
            build.cases[f"{text} [MEMBER_000001], password: [SECRET_000001]"] for text in texts
        ]
        assert [case.split for case in cases] == [splits[text] for text in texts]
        assert {case.logged.answer for case in cases} == {"Hello [MEMBER_000001]"}
    build.purge(cases[0].id)
    assert pull(build, []).cases == 11 and texts[0] not in build.stored_text


def test_a_purge_in_the_middle_of_a_build_also_bars_a_new_copy(build, monkeypatch):
    private, other = sentences(2, words=(10, 12))
    build(rows([private, other]))
    save, doomed = builder._save, build.cases[private].id

    def purge_then_save(*arguments):
        monkeypatch.setattr(builder, "_save", save)
        build.purge(doomed)
        save(*arguments)

    monkeypatch.setattr(builder, "_save", purge_then_save)

    assert build(rows([f"#12 {private}. Thanks", other])).cases == 1
    assert private not in build.stored_text
