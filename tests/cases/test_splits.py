import random
from collections import Counter, defaultdict

import pytest

from evalclimb.engine.dataset.case_sets import latest_case_set, load_cases
from evalclimb.ground.base.case import Case, case_id
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.cases import BuildSpec
from evalclimb.stages.cases.assemble import assemble
from evalclimb.stages.cases.past import Past
from evalclimb.stages.cases.similarity import find_alike
from evalclimb.stages.cases.sources import Candidate
from evalclimb.stages.cases.splits import assign_splits

SEEDS = range(15)


def draw(rng, count):
    """Cases with exact and near duplicates, rewordings, families, conflicts and a few pins."""
    for _ in range(count):
        topic = random.Random(rng.randrange(60))
        words = ["".join(topic.choices("abcdefghij", k=6)) for _ in range(14)]
        words[-1] = rng.choice([words[-1], words[-1], "other", f"{words[-1]} thanks"])
        text = " ".join(words)
        kind = rng.choice(["ticket", "transcript", "synthetic"])
        case = Case(id=case_id(text), input=text, expected=rng.choice("aaab"), kind=kind)
        family = rng.choice(["", "", f"family {rng.randrange(15)}"])
        yield Candidate.of(case, family, rng.choice([None] * 30 + ["train", "sealed"]))


def after(case_set, past=None):
    placements = {row.case_id: row for row in case_set.placements()}
    return Past(placements | dict(past.placements if past else {}), set(placements))


def places(case_set):
    return {case.id: (group, split) for case, group, split in case_set.placed}


@pytest.mark.parametrize("seed", SEEDS)
def test_row_order_changes_nothing(seed):
    rng, spec = random.Random(seed), BuildSpec(size=40 if seed % 2 else None)
    past = after(assemble(draw(rng, 20), Past(), spec, seed)) if seed % 3 else Past()
    rows = list(draw(rng, 90))
    one, other = (assemble(rng.sample(rows, len(rows)), past, spec, seed) for _ in range(2))
    assert (one.version, list(one.cases())) == (other.version, list(other.cases()))


@pytest.mark.parametrize("seed", SEEDS)
def test_additions_move_no_stored_case_and_no_group_straddles_splits(seed):
    rng, rows, past, settled = random.Random(seed), [], Past(), {}
    for _ in range(4):
        rows = [row for row in rows if rng.random() < 0.9] + list(draw(rng, 25))
        case_set = assemble(rows, past, BuildSpec(), seed)
        assert all(settled.setdefault(id, place) == place for id, place in places(case_set).items())

        related = find_alike({row.id: row.wording for row, _, _ in case_set.placed}).related
        splits = defaultdict(set)
        for case, group, split in case_set.placed:
            for tie in (f"group {group}", case.family, related.get(case.id)):
                splits[tie].add(split)
        assert all(len(found) == 1 for tie, found in splits.items() if tie)
        past = after(case_set, past)
        assert places(assemble(rows, past, BuildSpec(), seed)) == places(case_set)


@pytest.mark.parametrize("sizes", [[1] * 40, [5] * 8, [20, 12, 4, 4], [3, 7, 30]])
def test_each_stratum_and_the_whole_come_out_50_25_25(sizes):
    groups = {f"{label}-{n}": [label] for label, size in enumerate(sizes) for n in range(size)}
    splits = assign_splits(groups, {}, seed=1)
    shares = {"train": 0.5, "heldout": 0.25, "sealed": 0.25}
    for split, share in shares.items():
        counts = Counter(groups[group][0] for group in splits if splits[group] == split)
        assert abs(counts.total() - 40 * share) <= 1
        assert all(abs(counts[label] - size * share) <= 1 for label, size in enumerate(sizes))
    assert splits != assign_splits(groups, {}, seed=2)


def test_correcting_an_answer_makes_a_new_version_and_moves_nothing(build):
    rows = [{"input": f"case {n}", "expected": "ab"[n % 2]} for n in range(12)]
    first, before = build(rows), build.cases
    second = build([row | {"expected": "c"} for row in rows])
    assert first.case_set != second.case_set == latest_case_set(build.context.history)
    assert [(c.id, c.split) for c in build.cases.values()] == [
        (c.id, c.split) for c in before.values()
    ]
    assert list(load_cases(build.context.store, first.case_set)) == list(before.values())
    assert build(rows[::-1]).case_set == first.case_set


def test_a_case_that_would_bridge_two_splits_is_set_aside(build):
    text = "the blue kettle that I bought from your shop last week leaks from the lid"
    rows = [
        {"input": text, "split": "train"},
        {"input": "hello", "group": "ana", "split": "sealed"},
    ]
    build(rows)
    result = build([*rows, {"input": f"{text} badly", "group": "ana"}])
    assert [item.place for item in result.set_aside] == ["0.jsonl, line 3"]
    assert {case.input: case.split for case in build.cases.values()} == {
        text: "train",
        "hello": "sealed",
    }


def test_a_reworded_case_follows_the_one_that_it_replaces(build):
    text = "the blue kettle that I bought from your shop last week leaks from the lid"
    build([{"input": text.replace("kettle", "ketle"), "split": "sealed"}])
    build([{"input": text}])
    assert build.cases[text].split == "sealed"


def test_a_split_column_is_obeyed_but_moves_no_stored_case(build):
    rows = [
        {"q": f"case {n}", "part": part} for n, part in enumerate(["Held-out", "SEALED", "dev"])
    ]
    keys = {"input": "q", "split": "part"}
    result = build((rows, keys))
    assert result.splits == {"train": 0, "heldout": 1, "sealed": 1}
    assert "'dev'; write train, heldout or sealed" in result.skipped[0].reason
    result = build(([rows[0] | {"part": "train"}], keys))
    assert (result.splits["heldout"], "never moves" in result.notes[0]) == (1, True)


def test_turns_of_a_conversation_share_a_split_even_if_all_open_with_hi(build):
    def chat(n):
        texts = ["hi", "Hello!", f"Where is {n}?", "Here", f"And {n}b?"]
        return {
            "messages": [
                {"role": ["user", "assistant"][at % 2], "content": text}
                for at, text in enumerate(texts)
            ]
        }

    result = build(([chat(n) for n in range(20)], {"turn": "each"}))
    assert (result.cases, result.splits["sealed"]) == (41, 10)
    cases = build.cases
    assert all(cases[f"Where is {n}?"].group == cases[f"And {n}b?"].group for n in range(20))


def test_an_unreadable_file_leaves_the_store_as_it_was(build):
    build([{"input": "one"}])
    before = build.files
    (build.folder / "bad.json").write_text('[{"input": "two"}, {"input": ')
    with pytest.raises(InputError, match=r"bad\.json, line 1: not valid JSON"):
        build([{"input": "one"}, {"input": "new"}], ([], {"path": "bad.json"}))
    assert build.files == before


def test_the_audit_finds_what_would_mislead(build):
    rows = [
        ("A billing problem", "billing"),
        ("Rebilling", "billing"),
        ("Late", "late parcel"),
        ("Hm", None),
    ]
    result = build([{"input": text, "expected": answer, "tags": "a, b"} for text, answer in rows])
    assert (result.majority_score, result.no_answer) == (2 / 3, 1)
    assert result.answer_in_input == [build.cases["A billing problem"].id]
    assert (result.tags, result.kinds["handwritten"]) == ({"a": 4, "b": 4}, 4)
