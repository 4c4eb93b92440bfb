"""The `climb.proposer` section."""

from typing import Literal, Self

from pydantic import Field, SecretStr, model_validator

from evalclimb.ground.spec.app import PythonFunction
from evalclimb.ground.spec.section import OptionalModel


class ProposerSpec(OptionalModel):
    """Name a `model`, a `python` function or a `command`."""

    python: PythonFunction | None = None
    """Your own proposer, as `file.py:function`."""
    command: tuple[str, ...] | None = Field(None, min_length=1)
    """A program and its arguments that edits a workspace, once per draft."""
    env: tuple[str, ...] | dict[str, SecretStr] = ()
    """Like `app.env`, for `command`."""
    timeout_s: float = Field(1800, gt=0)
    """Seconds that one run of `command` may take."""
    strategy: Literal["auto", "causes", "labels"] = "auto"
    """`auto` means `labels` for a local model on a classifier, and otherwise `causes`."""
    evidence_chars: int | None = Field(None, ge=500)
    """Characters of train cases per request. Default: 100,000, or 2,000 for a local model."""
    max_growth: int = Field(20_000, ge=0)
    """The most characters by which one patch may lengthen the files."""

    @model_validator(mode="after")
    def _check_one_kind(self) -> Self:
        kinds = [key for key in ("model", "python", "command") if getattr(self, key)]
        if len(kinds) > 1:
            raise ValueError(f"it has both {kinds[0]} and {kinds[1]}; keep one")
        return self
