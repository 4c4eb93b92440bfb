from evalclimb.cases.case import Case
from evalclimb.monitor.scorecard import Scorecard
from evalclimb.trials.trial import Score, TrialKey


def card(results, run="run", panel="panel", first=0, repeats=1, **fields):
    """One case per character: 1 passed, 0 failed, ? was not scored.

    Other keywords are functions from a case's number to that field of it.
    """
    cases, scores = {}, []
    for number, result in enumerate(results, first):
        case = Case(id=f"c{number}", input="", **{k: value(number) for k, value in fields.items()})
        cases[case.id] = case
        passed = None if result == "?" else result == "1"
        for repeat in range(repeats):
            scores.append(Score(TrialKey("v", case.id, repeat), passed, "answered", {}, 0, 0))
    return Scorecard.of(run, panel, cases, scores)


def failing(count, of=100, **options):
    return card("0" * count + "1" * (of - count), **options)
