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
    """For input tokens."""
    output: float = Field(ge=0)
    """For output tokens."""
    cache_read: float | None = Field(None, ge=0)
    """For cache reads. Default: the input price."""
    cache_write: float | None = Field(None, ge=0)
    """For cache writes. Default: 1.25 times the input price."""


class FaultSpec(Section):
    retries: int = Field(6, ge=0, le=20)
    """Failed retries in a row before a trial is left unscored."""
    backoff_s: float = Field(0.5, ge=0)
    """Seconds before the first retry. It doubles up to 15, or follows Retry-After."""
    silence_s: float = Field(90, gt=0)
    """Seconds that a model may stay silent, or an outage last. A whole call may take this long per
    2,000 `max_tokens`."""
    max_unscored: float = Field(0.1, ge=0, le=1)
    """A run with a larger share of unscored trials is inconclusive."""


class EvalSpec(Section):
    name: str = Field(min_length=1)
    """Names the eval's runs and Prefect deployments."""
    store: str | BlockName = ".evalclimb"
    """Where results are kept: a folder, `s3://bucket/prefix` or `{block: NAME}`."""
    credentials: BlockName | tuple[BlockName, ...] | None = None
    """`{block: NAME}` or a list of them, instead of API keys in the environment."""
    app: AppSpec
    """The app under test."""
    cases: tuple[SourceSpec, ...] = Field(min_length=1)
    """A list of sources of cases."""
    build: BuildSpec = BuildSpec()
    """How the cases are selected, redacted and added to."""
    graders: Graders = ()
    """A list of checks that score each answer."""
    validation: ValidationSpec = ValidationSpec()
    """How the graders are tested."""
    review: ReviewSpec = ReviewSpec()
    """How people review cases."""
    repeats: int = Field(1, ge=1, le=1000)
    """Trials per case."""
    concurrency: int = Field(16, ge=1, le=1024)
    """Trials that run at once."""
    seed: int = Field(0, ge=0)
    """The random seed for splits, samples and the search."""
    budget_usd: float | None = Field(None, gt=0)
    """The most that one command may spend, resumes included."""
    budget_calls: int | None = Field(None, ge=1)
    """The most model calls that one command may make, failed ones included."""
    batch: bool = False
    """Use Message Batches for `run` and `nightly`: half the price, within a day."""
    prices: dict[str, Price] = {}
    """Prices by model name, which override the built-in ones."""
    faults: FaultSpec = FaultSpec()
    """Retries and outages."""
    climb: ClimbSpec = ClimbSpec()
    """How the app is improved."""
    confirm: ConfirmSpec = ConfirmSpec()
    """How a gain is measured on unlabelled inputs."""
    nightly: NightlySpec | None = None
    """The nightly run."""
    dask: DaskSpec | None = None
    """Runs trials on a Dask cluster."""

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
