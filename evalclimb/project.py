"""A loaded eval file, and a reference to one of its runs."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import GetPydanticSchema, SecretStr
from pydantic_core import core_schema

from evalclimb.errors import InputError
from evalclimb.frozen import Frozen
from evalclimb.spec.evalfile import EvalFile
from evalclimb.spec.load import check_settings, load_settings
from evalclimb.store.store import Store
from evalclimb.variant import Variant

# Else Prefect would describe the whole eval file for each flow that is imported, at 0.2 s each.
_ALREADY_CHECKED = GetPydanticSchema(lambda *_: core_schema.any_schema())


class Access(Frozen):
    """What blocks add to an eval file. It lives in memory only."""

    api_key: SecretStr | None = None
    base_url: str | None = None
    store_url: str | None = None
    store_options: dict[str, SecretStr] = {}
    """Passed to fsspec."""


class Project(Frozen):
    path: Path
    spec: Annotated[EvalFile, _ALREADY_CHECKED]
    access: Access = Access()
    app_folder: Path | None = None
    """Another checkout of the eval's folder, whose app runs on today's cases and graders."""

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

    def with_settings(self, section: str = "", /, **settings: Any) -> Self:
        """Applies flags or a form to the top level or to one section. `None` changes nothing."""
        given = {key: value for key, value in settings.items() if value is not None}
        if section:
            current = getattr(self.spec, section)
            kept = {key: getattr(current, key) for key in current.model_fields_set}
            given = {section: kept | given}
        spec = check_settings(dict(self.spec) | given, EvalFile, "option")
        return self.model_copy(update={"spec": spec})

    def read_text(self, name: str, key: str) -> str:
        """Reads a text file that the eval file names under `key`."""
        folder = self.app_root if key.startswith("app") else self.root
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
    """What flows and tasks hand to each other."""

    project: Project
    run: str
    reserve: Amount = Amount()
    """What a step must leave unspent, for the sealed result."""
    allowance: Amount | None = None
    """One worker's share of the remaining budget, where several spend at once."""

    @property
    def store(self) -> Store:
        return self.project.store
