"""The `climb.proposer` section."""

from typing import Literal, Self

from pydantic import Field, model_validator

from evalclimb.spec.app import PythonFunction
from evalclimb.spec.section import OptionalModel


class ProposerSpec(OptionalModel):
    """Who drafts the patches. With no `model` and no `python`, the app's own model does."""

    python: PythonFunction | None = None
    """Your own proposer, as "file.py:function"."""
    strategy: Literal["auto", "causes", "labels"] = "auto"
    """`auto` is `labels` for a local model on a task with labels, else `causes`."""
    evidence_chars: int | None = Field(None, ge=500)
    """Characters of train transcripts in one prompt: 60,000, or 2,000 for a local model."""
    max_growth: int = Field(2000, ge=0)
    """Characters that one patch may add, less those that it removes."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        if self.python and self.model:
            raise ValueError("it has both model and python; keep one")
        return self
