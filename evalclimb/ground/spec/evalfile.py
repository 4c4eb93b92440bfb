"""The top level of an eval file."""

from pydantic import Field

from evalclimb.ground.spec.app import AppSpec
from evalclimb.ground.spec.cases import BuildSpec, SourceSpec
from evalclimb.ground.spec.climb import ClimbSpec, ConfirmSpec
from evalclimb.ground.spec.graders import Graders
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


class EvalFile(Section):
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
