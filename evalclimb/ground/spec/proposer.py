"""The `climb.proposer` section."""

from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator

from evalclimb.ground.spec.app import PythonFunction
from evalclimb.ground.spec.section import OptionalModel


class ProposerSpec(OptionalModel):
    """Who drafts the patches. If it names no model, function or command, the app's model does."""

    python: PythonFunction | None = None
    """Your own proposer, as "file.py:function"."""
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """Your own proposer, as a program that edits the files of a workspace, once for each draft."""
    env: tuple[str, ...] | dict[str, SecretStr] = ()
    """Variables for `command`: a list of names to pass on, or a mapping of values."""
    timeout_s: float = Field(1800, gt=0)
    """For one run of `command`."""
    strategy: Literal["auto", "causes", "labels"] = "auto"
    """`auto` is `labels` for a local model on a task with labels, else `causes`."""
    evidence_chars: int | None = Field(None, ge=500)
    """Characters of train transcripts in one prompt: 100,000, or 2,000 for a local model."""
    max_growth: int = Field(20_000, ge=0)
    """Characters that one patch may add, less those that it removes."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = [key for key in ("model", "python", "command") if getattr(self, key)]
        if len(kinds) > 1:
            raise ValueError(f"it has both {kinds[0]} and {kinds[1]}; keep one")
        return self
