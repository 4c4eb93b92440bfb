"""Fits the number of trials at once to the process's limit on open files."""

import logging
import resource
from contextlib import suppress

from evalclimb.engine.context.run_context import RunContext

log = logging.getLogger("evalclimb")

SPARE_FILES = 100  # for Prefect, the store and Python itself
FILES_PER_PROCESS = 4


def within_open_file_limit(context: RunContext) -> RunContext:
    """Raises the limit on open files as `concurrency` needs, and else lowers that to fit.

    macOS starts with a limit of 256, and each trial holds sockets and its processes' pipes.
    """
    app, wanted = context.spec.app, context.spec.concurrency
    # One process is the app's or a grader's, and the sockets are the app's, a judge's and a user's.
    per_trial = FILES_PER_PROCESS * (2 if app.user and app.user.python else 1) + 3
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = SPARE_FILES + per_trial * wanted
    if not 0 <= soft < needed:  # no limit at all is given as a negative number
        return context
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < needed else needed, hard))
    allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    if allowed >= needed:
        return context
    fits = max(1, (allowed - SPARE_FILES) // per_trial)
    log.warning(
        "Running %d trials at once instead of %d, because this process may have only %d open "
        "files. Raise that with `ulimit -n %d`.",
        *(fits, wanted, allowed, needed),
    )
    return context.with_settings(concurrency=fits)
