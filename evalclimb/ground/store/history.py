"""Finds an eval's store, and the eval's own runs in a store that others may share."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.store.migration_steps import Harnesses
from evalclimb.ground.store.runs import RUNS, Run
from evalclimb.ground.store.store import Store


def open_store(
    eval_file: EvalFile,
    url: str | None = None,
    options: dict[str, str] | None = None,
    harnesses: Harnesses = dict,
) -> Store:
    """Opens the eval's store. If that is a block, `url` and fsspec's `options` come from it."""
    named = url or eval_file.spec.store
    if not isinstance(named, str):
        raise InputError(f"{eval_file.path}: store: the block {named.block!r} has not been loaded.")
    address = named if "://" in named else str(eval_file.root / Path(named).expanduser())
    return Store(address, options, harnesses)


@dataclass(frozen=True)
class History:
    """What one eval has stored."""

    store: Store
    name: str
    """The eval's name."""
    path: Path
    """The eval's file."""

    def owns(self, name: str, file: str) -> bool:
        """Says whether a row stored under this eval name and file name is this eval's.

        Evals may share a store. One keeps its rows when either its name or its file is renamed.
        """
        if file != self.path.name and (self.path.parent / file).exists():
            return False
        if name == self.name:
            return True
        # In a store that several folders share, every eval may be called eval.yaml.
        store = self.store
        is_private = store.is_local and Path(store.root).is_relative_to(self.path.parent)
        return is_private and file == self.path.name

    def runs(self, *commands: str) -> list[Run]:
        """Returns this eval's runs, or those of some commands, oldest first."""
        return [run for run in self._all_runs(commands) if self.owns(run.name, run.eval_file)]

    def find_run(self, name: str | None = None, *commands: str) -> Run:
        """Returns the run whose id is or uniquely holds `name`, or else this eval's latest.

        An id also finds the run of another eval in the same store.
        """
        own = self.runs(*commands)
        matches = own[-1:]
        if name:
            matches = [run for run in own if name in run.id]
            matches = matches or [run for run in self._all_runs(commands) if name in run.id]
        if len(matches) == 1:
            return matches[0]
        wanted = "run" if "run" in commands else " or ".join(commands) or "run"
        if not (own or matches):
            raise InputError(
                f"The store at {self.store.url} holds no {wanted} yet for {self.name!r}."
            )
        recent = ", ".join(run.id for run in (matches or own)[-5:])
        raise InputError(f"{name!r} does not name exactly one {wanted}. The latest: {recent}.")

    def _all_runs(self, commands: Sequence[str]) -> list[Run]:
        return [run for run in self.store.read(RUNS) if not commands or run.command in commands]
