"""The `climb` and `confirm` sections."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from evalclimb.ground.base.variant import Effort
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.proposer import ProposerSpec
from evalclimb.ground.spec.section import Abbreviable, ModelSpec, Names, Section

Objective = Literal["quality", "cost", "latency"]
Proof = Literal["sealed", "confirm"]


class ModelOption(Abbreviable):
    """A model's name alone also works."""

    main_key = "model"

    model: str | None = None
    """Default: the app's model."""
    effort: Effort | None = None
    """Default: the model's own."""

    @model_validator(mode="after")
    def _check_not_empty(self) -> Self:
        if self.model is None and self.effort is None:
            raise ValueError("give a model, an effort or both")
        return self


class ClimbSpec(Section):
    objective: Objective = "quality"
    """What to improve. `cost` and `latency` keep quality within `margin`."""
    min_gain: float = Field(0.1, gt=0, lt=1)
    """The smallest gain that the eval must be able to detect. 0.1 is 10 percentage points."""
    proof: Proof = "sealed"
    """How the gain is measured. With `confirm`, no cases are sealed, and `evalclimb confirm`
    measures it."""
    margin: float = Field(0.05, gt=0, lt=1)
    """How far the score may fall in a cost or latency climb."""
    ladder: tuple[ModelOption, ...] = ()
    """A list of models and efforts for a cost or latency climb to try."""
    repair_rounds: int = Field(3, ge=0)
    """Rounds spent on patches for a cheaper model that scores too low."""
    guardrails: dict[str, Annotated[float, Field(ge=0)]] = {}
    """How much each metric may worsen. `cost: 0.2` or `latency: 0.2` allows 20% more, and a
    grader's name with 0.02 allows 2 points less."""
    max_rounds: int = Field(10, ge=1)
    """The most rounds. With a budget, the default is as many as it pays for, up to 100."""
    drafts: int = Field(4, ge=1, le=32)
    """Candidate patches per round. With 1, each patch runs on every case."""
    revisions: int = Field(2, ge=0, le=8)
    """How often per round the proposer may revise its best draft."""
    stall_rounds: int = Field(3, ge=1)
    """After this many rounds in a row keep nothing, the remaining failures are analysed."""
    on_stall: Literal["stop", "continue"] = "stop"
    """What to do then. `continue` goes on while a patch could help, and is the default with a
    budget."""
    second_judge: ModelSpec | None = None
    """Another model that regrades the sealed trials. The gain must hold with it too."""
    budget_usd: float | None = Field(None, gt=0)
    """Overrides the top-level key for a climb."""
    budget_calls: int | None = Field(None, ge=1)
    """Overrides the top-level key for a climb."""
    reuse_hours: float = Field(24, ge=0, le=100_000)
    """Reuse the trials of an identical run up to this old as the baseline. 0 turns that off."""
    context: Names = ()
    """Files that the proposer may read but not edit, such as a policy."""
    check: tuple[str, ...] = ()
    """A program and its arguments that must succeed after each patch, such as a compiler."""
    max_chars: dict[str, Annotated[int, Field(ge=1)]] = {}
    """The size limit of each editable file, constant or folder, by name."""
    proposer: ProposerSpec | None = None
    """What writes the patches. Default: the app's model."""

    def states(self, key: str) -> bool:
        """Returns whether the user set this key, which a budget then leaves as it is."""
        return key in self.model_fields_set


class ConfirmSpec(Section):
    traffic: tuple[SourceSpec, ...] = ()
    """A list of sources of new inputs, which need no answers."""
    inputs: int = Field(1000, ge=1, le=100_000)
    """How many inputs to run, on both the baseline and the winner."""
    labels: int = Field(40, ge=3, le=10_000)
    """How many pairs of answers people label per batch."""
