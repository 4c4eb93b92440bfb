"""Picks some of an eval's cases for a run: by id, by tag, or by having failed."""

from collections.abc import Collection, Iterable

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.trials.run import LoadedRun
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.figures import listed
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.history import History
from evalclimb.ground.store.runs import NIGHTLY, Run


class CaseFilter(Frozen):
    """A case must match each of the fields that is set, and any one of its values."""

    cases: tuple[str, ...] = ()
    """Ids, or their starts."""
    tags: tuple[str, ...] = ()
    failed_in: str | None = None
    """The id of a run in which the case failed."""

    def __str__(self) -> str:
        parts = [
            self.cases and f"with the id {' or '.join(self.cases)}",
            self.tags and f"tagged {' or '.join(self.tags)}",
            self.failed_in and f"that failed in {self.failed_in}",
        ]
        return "the cases " + " and ".join(part for part in parts if part)

    def apply(self, context: RunContext, cases: Iterable[Case], sealed: bool) -> list[Case]:
        """Returns the cases that match, or says which option matches none."""
        failed = set(failed_cases(LoadedRun(context, self.failed_in))) if self.failed_in else None
        chosen, splits, tags = [], {}, set[str]()
        for case in cases:
            splits[case.id] = case.split
            if sealed or case.split != "sealed":
                tags.update(case.tags)
                chosen += [case] if self._matches(case, failed) else []
        for start in self.cases:
            if splits[case_id := whole_id(start, splits)] == "sealed" and not sealed:
                raise InputError(f"{case_id} is sealed.", next_step="allow_sealed")
        for tag in set(self.tags) - tags:
            known = listed(sorted(tags)) or "none"
            raise InputError(f"tag: no case is tagged {tag!r}. The tags in use: {known}.")
        if not chosen:
            raise InputError(f"There is nothing to run: none of today's cases is among {self}.")
        return chosen

    def _matches(self, case: Case, failed: set[str] | None) -> bool:
        return (
            (not self.cases or case.id.startswith(self.cases))
            and (not self.tags or any(tag in case.tags for tag in self.tags))
            and (failed is None or case.id in failed)
        )


def case_filter(
    history: History, cases: str | Iterable[str], tags: str | Iterable[str], failed: bool
) -> CaseFilter | None:
    """Returns the filter that these flags ask for. `failed` goes by the latest run or night."""
    ids, names = ((given,) if isinstance(given, str) else tuple(given) for given in (cases, tags))
    latest = history.find_run(None, "run", NIGHTLY).id if failed else None
    return CaseFilter(cases=ids, tags=names, failed_in=latest) if ids or names or latest else None


def filter_of(run: Run) -> CaseFilter | None:
    stored = run.options.get("filter")
    return CaseFilter.model_validate(stored) if stored else None


def require_whole(run: Run) -> None:
    if found := filter_of(run):
        raise InputError(
            f"{run.id} ran only {found}, so it cannot be a baseline. Name a whole run."
        )


def failed_cases(run: LoadedRun) -> list[str]:
    """Returns the cases that did not pass every trial, leaving aside unscored ones."""
    scores = (score for key, score in run.scores.items() if key.variant == run.baseline)
    failed = (score for score in scores if score.passed is False)
    return list(dict.fromkeys(score.key.case_id for score in failed))


def whole_id(start: str, ids: Collection[str]) -> str:
    """Returns the one id that begins with `start`."""
    matches = [case_id for case_id in ids if start and case_id.startswith(start)]
    if len(matches) != 1:
        found = f"It starts {listed(matches, 5)}" if matches else "A run lists those that fail"
        raise InputError(f"{start!r} does not name exactly one case. {found}.")
    return matches[0]
