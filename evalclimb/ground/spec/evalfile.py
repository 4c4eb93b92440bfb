"""An eval file: its settings, and the path that they were read from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.app import AppSpec
from evalclimb.ground.spec.cases import BuildSpec, SourceSpec
from evalclimb.ground.spec.climb import ClimbSpec, ConfirmSpec
from evalclimb.ground.spec.graders import Graders
from evalclimb.ground.spec.load import check_settings, load_settings
from evalclimb.ground.spec.review import ReviewSpec, ValidationSpec
from evalclimb.ground.spec.section import Section
from evalclimb.ground.spec.service import BlockName, DaskSpec, NightlySpec


class Price(Section):
    """Dollars per million tokens."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(None, ge=0)
    """The input price if left out."""
    cache_write: float | None = Field(None, ge=0)
    """1.25 times the input price if left out."""


class FaultSpec(Section):
    retries: int = Field(6, ge=0, le=20)
    """Retries in a row that may bring nothing before a trial stays unscored."""
    backoff_s: float = Field(0.5, ge=0)
    """The first wait. It doubles up to 15 s, and yields to a longer Retry-After."""
    silence_s: float = Field(90, gt=0)
    """How long a model may send nothing, and how long an outage may last.

    A whole call may take this long for each 2,000 of its `max_tokens`.
    """
    max_unscored: float = Field(0.1, ge=0, le=1)
    """The share of unscored trials above which a run is inconclusive."""


class EvalSpec(Section):
    name: str = Field(min_length=1)
    store: str | BlockName = ".evalclimb"
    """A folder, `s3://bucket/prefix`, or a store block."""
    credentials: BlockName | tuple[BlockName, ...] | None = None
    """A credentials block, or one for each provider or address; else the SDKs' variables apply."""
    app: AppSpec
    cases: tuple[SourceSpec, ...] = Field(min_length=1)
    build: BuildSpec = BuildSpec()
    graders: Graders = ()
    validation: ValidationSpec = ValidationSpec()
    review: ReviewSpec = ReviewSpec()
    repeats: int = Field(1, ge=1, le=1000)
    """Trials per case."""
    concurrency: int = Field(16, ge=1, le=1024)
    """Trials at once."""
    seed: int = Field(0, ge=0)
    """Seeds the split, samples and the search."""
    budget_usd: float | None = Field(None, gt=0)
    """A hard cap for all that one command does, across its resumes."""
    budget_calls: int | None = Field(None, ge=1)
    """The same, in calls. Failed attempts count."""
    batch: bool = False
    """Send the calls of runs and nights as Message Batches: half the price, within a day."""
    prices: dict[str, Price] = {}
    """By model name. These override the built-in prices."""
    faults: FaultSpec = FaultSpec()
    climb: ClimbSpec = ClimbSpec()
    confirm: ConfirmSpec = ConfirmSpec()
    nightly: NightlySpec | None = None
    dask: DaskSpec | None = None

    def with_settings(self, section: str = "", /, **settings: Any) -> Self:
        """Applies flags or a form to the top level or to one section. `None` changes nothing."""
        given = {key: value for key, value in settings.items() if value is not None}
        if section:
            current = getattr(self, section)
            kept = {key: getattr(current, key) for key in current.model_fields_set}
            given = {section: kept | given}
        return check_settings(dict(self) | given, type(self), "option")


@dataclass(frozen=True)
class EvalFile:
    path: Path
    spec: EvalSpec

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Reads an eval file, or the `eval.yaml` of a folder. Blocks are left unresolved."""
        file = Path(path) / "eval.yaml" if Path(path).is_dir() else Path(path)
        loaded = cls(file.resolve(), load_settings(file, EvalSpec))
        store = loaded.spec.store
        if isinstance(store, str) and loaded.root.is_relative_to((loaded.root / store).resolve()):
            raise InputError(
                f"{file}: store: {store!r} holds the eval itself. "
                "Give the store a folder of its own, such as .evalclimb."
            )
        return loaded

    @property
    def root(self) -> Path:
        """The folder that the eval file's paths are relative to."""
        return self.path.parent
