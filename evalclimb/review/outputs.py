"""The outputs that reviewers are shown. They are copied here without their variant or grades."""

from collections.abc import Iterable, Mapping
from itertools import zip_longest

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.frozen import Frozen, fingerprint
from evalclimb.graders.app_outputs import samples
from evalclimb.project import Project
from evalclimb.store.runs import RUNS
from evalclimb.store.store import Store
from evalclimb.store.table import Table
from evalclimb.trials.stored import counted_trials, load_scores
from evalclimb.trials.trial import GRADED_OUTCOMES, TrialKey

PER_SOURCE = 30
"""How many outputs are taken from the logs, and from each run."""


class ShownOutput(Frozen):
    id: str
    case_id: str
    output: Output

    @classmethod
    def of(cls, case_id: str, output: Output) -> "ShownOutput":
        return cls(id=fingerprint(case_id, output), case_id=case_id, output=output)


SHOWN_OUTPUTS = Table("review_outputs", ShownOutput)


def offer_outputs(project: Project, cases: Mapping[str, Case]) -> dict[str, ShownOutput]:
    """Adds samples of the logs and of the latest run to those on offer, and gives all by id."""
    store = project.store
    unsealed = {case.id: case for case in cases.values() if case.split != "sealed"}
    known = samples(store) | {case.id: case.logged for case in unsealed.values() if case.logged}
    chosen = sorted(known.keys() & unsealed.keys(), key=fingerprint)[:PER_SOURCE]
    fresh = [*(ShownOutput.of(key, known[key]) for key in chosen), *_latest(store, unsealed)]
    offered = load_outputs(store)
    new = {shown.id: shown for shown in fresh if shown.id not in offered}
    store.append(SHOWN_OUTPUTS, list(new.values()))
    return {key: shown for key, shown in (offered | new).items() if shown.case_id in unsealed}


def load_outputs(store: Store) -> dict[str, ShownOutput]:
    return {shown.id: shown for shown in store.read(SHOWN_OUTPUTS)}


def _latest(store: Store, cases: Mapping[str, Case]) -> Iterable[ShownOutput]:
    """Passes and failures take turns, so that both rates of a judge can be measured."""
    for run in reversed([run.id for run in store.read(RUNS)]):
        by_verdict: dict[bool | None, list[TrialKey]] = {}
        scores = load_scores(store, run)
        for key in sorted(scores, key=fingerprint):
            if key.case_id in cases and key.repeat == 0:
                by_verdict.setdefault(scores[key].passed, []).append(key)
        in_turns = [key for turn in zip_longest(*by_verdict.values()) for key in turn if key]
        if in_turns:
            trials = counted_trials(store, run, in_turns[:PER_SOURCE]).values()
            answered = [trial for trial in trials if trial.outcome in GRADED_OUTCOMES]
            return [ShownOutput.of(trial.case_id, trial.output) for trial in answered]
    return []
