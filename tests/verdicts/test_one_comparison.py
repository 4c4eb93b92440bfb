"""One table of trials gives one answer, whoever is asked."""

import asyncio
import random
from collections import defaultdict
from statistics import fmean

import pytest

from evalclimb.api.runtime import open_context
from evalclimb.engine.dataset.case_sets import CASES
from evalclimb.engine.graders.specs import GRADERS, panel_fingerprint
from evalclimb.engine.trials.run import LoadedRun, save_run_cases
from evalclimb.engine.trials.trial import GRADES, TRIALS, Grade, Trial
from evalclimb.ground.base.case import SPLITS, Case
from evalclimb.ground.base.frozen import now
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.ground.store.runs import RUNS, Run, save_variant
from evalclimb.presentation.report.breakdown import breakdown
from evalclimb.presentation.report.records import Records
from evalclimb.stages.climb.sealed import Opening
from evalclimb.stages.climb.search import play_round
from evalclimb.stages.climb.state import Climb, Contender, Splits
from evalclimb.stages.monitor.night import Watch
from evalclimb.stages.monitor.run_scores import Pairing, load_run_scores
from evalclimb.tasks.sealed import score_sealed

OLD, NEW = Variant(files={"prompt.md": "old"}), Variant(files={"prompt.md": "new"})
CASE_COUNT, REPEATS = 24, 2
BY_THE_APP = ("app_crash", "cut_off", "own_timeout")
BY_THE_INFRASTRUCTURE = ("api_error", "timed_out", "wrong_model", "grader_error")
TOO_FEW_SCORES = ("too_many_unscored", "unusable_reference")


def drawn(seed):
    """By variant and case, each repeat's score or the way in which it was lost."""
    dice = random.Random(seed)
    app, infrastructure = dice.choice([0.05, 0.3]), dice.choice([0.03, 0.06, 0.25])

    def trial():
        luck = dice.random()
        if luck < app + infrastructure:
            return dice.choice(BY_THE_APP if luck < app else BY_THE_INFRASTRUCTURE)
        return dice.choice([0.0, 0.25, 1.0, 1.0])

    return {
        v.id: [[trial() for _ in range(REPEATS)] for _ in range(CASE_COUNT)] for v in (OLD, NEW)
    }


def by_hand(table):
    """The change, and whether it is inconclusive, from the rule as the docs state it."""
    groups, left_out = defaultdict(list), [0, 0]
    for number, sides in enumerate(zip(*table.values(), strict=True)):
        counted = [
            [0 if t in BY_THE_APP else t for t in side if t not in BY_THE_INFRASTRUCTURE]
            for side in sides
        ]
        left_out = [n + REPEATS - len(side) for n, side in zip(left_out, counted, strict=True)]
        if all(counted):
            groups[number // 2].append(fmean(counted[1]) - fmean(counted[0]))
    return fmean(map(fmean, groups.values())), max(left_out) > 0.1 * CASE_COUNT * REPEATS


def store_run(context, run, command, table, variants, splits):
    """Every split holds the same trials."""
    store, trials, grades = context.store, [], []
    cases = [
        Case(id=f"{split}{n:02}", input="", split=split, group=f"{split}{n // 2}")
        for split in splits
        for n in range(CASE_COUNT)
    ]
    for variant in variants:
        save_variant(store, run, variant)
        for place, case in enumerate(cases):
            for repeat, found in enumerate(table[variant.id][place % CASE_COUNT]):
                key = {"run": run, "variant": variant.id, "case_id": case.id, "repeat": repeat}
                how = {
                    "outcome": found,
                    "fault": "app" if found in BY_THE_APP else "infrastructure",
                }
                if found == "own_timeout":
                    how = {"outcome": "timed_out", "fault": "app"}
                elif found == "grader_error" or isinstance(found, float):
                    how, score = {"outcome": "answered"}, None if found == "grader_error" else found
                    passed = None if score is None else score == 1
                    grades.append(Grade(**key, grader="g", panel="p", passed=passed, score=score))
                trials.append(Trial(**key, **how, step="", started_at=now()))
    store.append(CASES, cases, run)
    save_run_cases(store, run, cases)
    store.append(TRIALS, trials, run)
    store.append(GRADES, grades, run)
    about = {"case_set": run, "baseline": variants[0].id, "started_at": now(), "name": "test"}
    harness = {GRADERS: panel_fingerprint(context.eval_file, context.snapshot)}
    store.append(
        RUNS, [Run(id=run, command=command, harness=harness, eval_file="eval.yaml", **about)], run
    )
    return LoadedRun(context, run)


def in_a_round(run):
    before = [score for score in run.scores.values() if score.key.variant == OLD.id]
    train, heldout, _ = Splits.of(run.facts.values(), before)

    class Stored:
        async def draft(self, parent, goal):
            return [Contender(NEW.id)]

        async def run_trials(self, stage, table, wanted):
            table.record([run.scores[key] for key in table.next_keys(wanted)])

    climb = Climb(ClimbSpec(drafts=1), OLD.id, train, heldout, REPEATS, within=0.1)
    return asyncio.run(play_round(climb, Stored())).train


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.slow
def test_a_round_the_sealed_result_compare_a_night_and_the_report_agree(cli, write_eval, seed):
    path, table = write_eval(), drawn(seed)
    context = open_context(path)
    climb = store_run(context, "climb", "climb", table, [OLD, NEW], SPLITS)
    before = store_run(context, "before", "run", table, [OLD], ["train"])
    after = store_run(context, "after", "nightly", table, [NEW], ["train"])

    played = in_a_round(climb)
    opening = Opening(run="climb", stop="max_rounds", winner=NEW.id, repeats=REPEATS, cases=("x",))
    sealed = asyncio.run(score_sealed(climb, opening))
    compared = cli("compare", path, "before", "after", "--json").json
    night = Watch(load_run_scores(before), None, Pairing()).result(
        load_run_scores(after), None, None
    )
    records = Records(climb)
    sides = [records.side("Before", OLD.id), records.side("After", NEW.id)]
    page = breakdown("Sealed", sides, records.ids("sealed")).overall

    change, inconclusive = by_hand(table)
    assert played.mean == pytest.approx(change)
    figures = pytest.approx([played.before, played.after, change, *played.interval])
    assert [sealed.baseline, sealed.best, sealed.gain, *sealed.interval] == figures
    assert [
        *(rate.score for rate in page.rates),
        page.change.mean,
        *page.change.interval,
    ] == figures
    for found in (compared, night.baseline.model_dump()):
        names = ("before_score", "after_score", "change")
        assert [*(found[name] for name in names), *found["interval"]] == figures
    assert {
        played.inconclusive,
        sealed.finding == "too_many_unscored",
        compared["decided_by"]["finding"] in TOO_FEW_SCORES,
        night.decided_by.finding in TOO_FEW_SCORES,
    } == {inconclusive}


def test_the_seeds_hold_tables_of_both_kinds():
    assert {by_hand(drawn(seed))[1] for seed in range(16)} == {True, False}
