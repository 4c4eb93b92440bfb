from evalclimb.engine.trials.trial import TrialKey
from evalclimb.ground.base.case import Case
from evalclimb.stages.monitor.run_scores import RunScores
from tests.climb.dry import CRASH, trial

RESULTS = {"1": True, "0": False, "?": None, "!": CRASH}


def card(results, run="run", panel="panel", first=0, repeats=1, metrics=None, **fields):
    """One case per character: 1 passed, 0 failed, ? met an API error, ! crashed.

    Other keywords are functions from a case's number to that field of it, or to its `metrics`.
    """
    cases, scores = {}, []
    for number, result in enumerate(results, first):
        case = Case(id=f"c{number}", input="", **{k: value(number) for k, value in fields.items()})
        cases[case.id] = case
        found = {"passed": RESULTS[result], **(metrics(number) if metrics else {})}
        scores += [trial(TrialKey("v", case.id, n), found) for n in range(repeats)]
    return RunScores.of(run, panel, cases, scores)


def failing(count, of=100, **options):
    return card("0" * count + "1" * (of - count), **options)
