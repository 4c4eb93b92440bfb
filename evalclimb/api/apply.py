"""Writes a climb's winner to the user's files."""

from evalclimb.api.runtime import EvalPath, open_project
from evalclimb.climb.result import ClimbResult
from evalclimb.errors import CheckFailedError, InputError
from evalclimb.frozen import Result
from evalclimb.project import Project
from evalclimb.proposers.rewrite import git_patch, rewrites, write
from evalclimb.store.runs import RUNS, find_run, load_result, load_variants
from evalclimb.variant import Variant


class Applied(Result):
    run: str
    files: list[str]
    """Those that the winner changes. Empty if they hold it already."""
    written: bool
    patch: str
    """The same change, for `git apply`."""
    forced: bool
    """The climb did not recommend it."""


def apply(
    eval_file: EvalPath, run: str | None = None, *, patch: bool = False, force: bool = False
) -> Applied:
    """Writes the files, model and effort of a climb's winner; by default the latest finished.

    With `patch`, nothing is written. `force` accepts a winner that is not recommended. Nothing
    overwrites files that have changed since the climb began.
    """
    project = open_project(eval_file)
    result = _finished_climb(project, run)
    if result.winner == result.baseline and not force:
        raise CheckFailedError(f"{result.run} kept no change, so there is nothing to apply.")
    if not (result.recommend or force):
        raise CheckFailedError(
            f"{result.run}: {result.recommendation} To apply it all the same, add --force."
        )
    variants = load_variants(project.store, result.run)
    _check_unchanged(project.baseline(), variants[result.baseline], variants[result.winner])
    changes = rewrites(project, variants[result.winner])
    if not patch:
        write(changes)
    return Applied(
        run=result.run,
        files=[str(change.path) for change in changes],
        written=bool(changes) and not patch,
        patch=git_patch(changes),
        forced=not result.recommend,
    )


def _finished_climb(project: Project, run: str | None) -> ClimbResult:
    store = project.store
    named = find_run(store, run, "climb")
    ours = [r for r in store.read(RUNS) if (r.command, r.name) == ("climb", project.spec.name)]
    for candidate in [named] if run else reversed(ours):
        if result := load_result(store, candidate.id, ClimbResult):
            return result
    if not (run or ours):
        raise InputError(f"No climb of {project.spec.name!r} is stored. Name one, as {named.id}.")
    raise InputError(f"{named.id} has not finished. Continue it with `evalclimb climb --resume`.")


def _check_unchanged(current: Variant, baseline: Variant, winner: Variant) -> None:
    """A part that already holds the winner's value is fine, so applying twice does no harm."""
    now, before, after = (
        {**variant.files, "app.model": variant.model, "app.effort": variant.effort}
        for variant in (current, baseline, winner)
    )
    changed = [key for key in before | now if now.get(key) not in (before.get(key), after.get(key))]
    if changed:
        raise CheckFailedError(
            f"Changed since the climb began: {', '.join(changed)}. Its result holds only for what "
            "it measured, so nothing was written. Undo the change, or climb again."
        )
