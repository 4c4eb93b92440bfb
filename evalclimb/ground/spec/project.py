"""A loaded eval file, and a reference to one of its runs."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import GetPydanticSchema, SecretStr
from pydantic_core import core_schema

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.load import check_settings, load_settings
from evalclimb.ground.spec.section import ProviderName
from evalclimb.ground.store.runs import RUNS, Run
from evalclimb.ground.store.store import Store

# Else Prefect would describe the whole eval file for each flow that is imported, at 0.2 s each.
_ALREADY_CHECKED = GetPydanticSchema(lambda *_: core_schema.any_schema())

Kept = TypeVar("Kept")


class Credentials(Frozen):
    provider: ProviderName
    api_key: SecretStr
    base_url: str | None = None
    block: str = ""


class Access(Frozen):
    """What blocks add to an eval file. It lives in memory only."""

    credentials: tuple[Credentials, ...] = ()
    store_url: str | None = None
    store_options: dict[str, SecretStr] = {}
    """Passed to fsspec."""


class Project(Frozen):
    path: Path
    spec: Annotated[EvalFile, _ALREADY_CHECKED]
    access: Access = Access()
    app_folder: Path | None = None
    """Another checkout of the eval's folder, whose app runs on today's cases and graders."""
    by_hand: bool = False
    """A climb's patches come from a workspace, and no proposer is asked."""
    _kept: dict[Hashable, Any] | None = None

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads an eval file, or the `eval.yaml` of a folder. Blocks are left unresolved."""
        file = Path(path) / "eval.yaml" if Path(path).is_dir() else Path(path)
        project = cls(path=file.resolve(), spec=load_settings(file, EvalFile))
        store = project.spec.store
        if isinstance(store, str) and project.root.is_relative_to((project.root / store).resolve()):
            raise InputError(
                f"{file}: store: {store!r} holds the eval itself. "
                "Give the store a folder of its own, such as .evalclimb."
            )
        return project

    @property
    def root(self) -> Path:
        """The folder that the eval file's paths are relative to."""
        return self.path.parent

    @property
    def app_root(self) -> Path:
        return self.app_folder or self.root

    @property
    def store(self) -> Store:
        url = self.access.store_url or self.spec.store
        if not isinstance(url, str):
            raise InputError(f"{self.path}: store: the block {url.block!r} has not been loaded.")
        options = {key: item.get_secret_value() for key, item in self.access.store_options.items()}
        return Store(url if "://" in url else str(self.root / Path(url).expanduser()), options)

    def owns(self, name: str, file: str | None) -> bool:
        """Says whether a row stored under this eval name and file name is this eval's.

        Evals may share a store. One keeps its rows when either its name or its file is renamed.
        """
        if file and file != self.path.name and (self.root / file).exists():
            return False
        if name == self.spec.name:
            return True
        # In a store that several folders share, every eval may be called eval.yaml.
        store = self.store
        is_private = store.is_local and Path(store.root).is_relative_to(self.root)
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
                f"The store at {self.store.url} holds no {wanted} yet for {self.spec.name!r}."
            )
        recent = ", ".join(run.id for run in (matches or own)[-5:])
        raise InputError(f"{name!r} does not name exactly one {wanted}. The latest: {recent}.")

    def _all_runs(self, commands: Sequence[str]) -> list[Run]:
        return [run for run in self.store.read(RUNS) if not commands or run.command in commands]

    def with_settings(self, section: str = "", /, **settings: Any) -> Self:
        """Applies flags or a form to the top level or to one section. `None` changes nothing."""
        given = {key: value for key, value in settings.items() if value is not None}
        if section:
            current = getattr(self.spec, section)
            kept = {key: getattr(current, key) for key in current.model_fields_set}
            given = {section: kept | given}
        spec = check_settings(dict(self.spec) | given, EvalFile, "option")
        return self.model_copy(update={"spec": spec})

    def for_one_run(self) -> Self:
        """Returns a copy that keeps each file as it first read it, whatever is edited later."""
        project = self.model_copy()
        project._kept = {}
        return project

    def once(self, key: Hashable, read: Callable[[], Kept]) -> Kept:
        """Returns what `read` first gave in this run. Outside a run, it reads afresh."""
        kept: dict[Hashable, Kept] = {} if self._kept is None else self._kept
        if key not in kept:
            kept[key] = read()
        return kept[key]

    def read_text(self, name: str, key: str) -> str:
        """Reads a text file that the eval file names under `key`."""
        folder = self.app_root if key.startswith("app") else self.root
        return self.once(folder / name, partial(self._read_text, folder, name, key))

    def _read_text(self, folder: Path, name: str, key: str) -> str:
        try:
            return (folder / name).read_text(encoding="utf-8-sig")
        except OSError as error:
            problem = f"{error.strerror}. Paths are relative to {folder}"
        except UnicodeDecodeError:
            problem = "it is not UTF-8 text. Save it as UTF-8"
        raise InputError(f"{self.path}: {key}: cannot read {name!r}: {problem}.")

    def baseline(self) -> Variant:
        """The app as it is on disk now."""
        app = self.spec.app
        files = {
            name: self.read_text(name, "app.system" if name == app.system else "app")
            for name in app.editable
        }
        return Variant(files=files, model=app.model, effort=app.effort)


class Amount(Frozen):
    """Some part of a budget."""

    usd: float = 0
    calls: int = 0


class RunRef(Frozen):
    """Names a run, with what a step of it may spend. It can be sent to another process."""

    project: Project
    run: str
    reserve: Amount = Amount()
    """What a step must leave unspent, for the sealed result."""
    allowance: Amount | None = None
    """One worker's share of the remaining budget, where several spend at once."""

    @property
    def store(self) -> Store:
        return self.project.store
