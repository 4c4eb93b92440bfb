"""A user's own proposer."""

import asyncio
import inspect
import traceback

from pydantic import ValidationError

from evalclimb.apps.child import NotFoundError, load
from evalclimb.errors import InputError
from evalclimb.project import Project
from evalclimb.proposers.brief import Brief
from evalclimb.variant import Patch


class PythonProposer:
    def __init__(self, project: Project, target: str) -> None:
        self._place = f"{project.path}: climb.proposer.python: {target!r}"
        try:
            self._function = load(target, project.root)
        except NotFoundError as missing:
            raise InputError(f"{self._place} cannot be loaded: {missing}.") from None
        except (Exception, SystemExit) as error:
            raise self._raised(error) from None

    async def propose(self, brief: Brief) -> Patch | None:
        try:
            # In a thread, a sync function may block or start an event loop of its own.
            given = await asyncio.to_thread(self._function, brief.model_copy(deep=True))
            given = await given if inspect.isawaitable(given) else given
        except (Exception, SystemExit) as error:
            raise self._raised(error) from None
        try:
            return None if given is None else Patch.model_validate(given)
        except ValidationError:
            raise InputError(
                f"{self._place} returned {given!r:.80}. Return a Patch, or None to propose nothing."
            ) from None

    def _raised(self, error: BaseException) -> InputError:
        trace = "".join(traceback.format_tb(error.__traceback__)[-1:])
        return InputError(
            f"{self._place} raised {error!r}.\n{trace}Fix it, then continue with --resume."
        )
