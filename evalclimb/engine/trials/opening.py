"""Opens an eval: makes the context of one command, with the eval's store."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from evalclimb.engine.context.credentials import Credentials
from evalclimb.engine.context.run_context import RunContext
from evalclimb.ground.base.errors import EvalclimbError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.history import open_store


def open_eval(
    eval_file: EvalFile,
    credentials: Sequence[Credentials] = (),
    url: str | None = None,
    options: dict[str, str] | None = None,
) -> RunContext:
    """Blocks supply `credentials`, and the store's `url` and `options`, if the eval names any."""
    store = open_store(eval_file, url, options, partial(_harnesses, eval_file, url))
    return RunContext.of(eval_file, store, credentials)


def _harnesses(eval_file: EvalFile, url: str | None) -> dict[tuple[str, str], dict[str, str]]:
    """Returns the harness of this eval, and of those beside it that share its store."""
    from evalclimb.engine.trials.harness import harness_of  # slow, and only a migration needs it

    harnesses: dict[tuple[str, str], dict[str, str]] = {}
    for path in [*sorted(eval_file.root.glob("*.y*ml")), eval_file.path]:
        with suppress(EvalclimbError):  # it is no eval file, or one that cannot run
            other = EvalFile.load(path)
            if other.spec.store == eval_file.spec.store:
                harnesses[other.spec.name, other.path.name] = {}
                context = RunContext.of(other, open_store(other, url))
                harnesses[other.spec.name, other.path.name] = harness_of(context, case_set="")
    return harnesses
