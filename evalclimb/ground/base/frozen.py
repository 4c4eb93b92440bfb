"""The base of every setting, stored row and result."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from pydantic import BaseModel, ConfigDict
from pydantic_core import to_jsonable_python

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.notebook import as_html

if TYPE_CHECKING:
    import pandas as pd

NOT_RECORDED = "not recorded"
"""As a fingerprint in a harness, this stands for every part whose name starts with its key."""
_CANONICAL = json.JSONEncoder(sort_keys=True)


class Frozen(BaseModel):
    """Immutable and validated; an unknown field is a mistake."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Result(Frozen):
    """What a step returns. `--json` prints it as it is."""

    _frame: Callable[[], "pd.DataFrame"] | None = None

    @property
    def exit_code(self) -> int:
        return 0

    def frame(self) -> "pd.DataFrame":
        """The trials behind this result, with their cases and scores."""
        if self._frame is None:
            raise InputError("No trials are behind this result. See Eval.cases and Eval.trials.")
        return self._frame()

    def _repr_html_(self) -> str:
        return as_html(self.model_dump(mode="json"))


def fingerprint(*values: object) -> str:
    """A short hash of JSON-like values that is the same in every process and release.

    Fields at their default are left out, so that adding a field changes no stored id.
    """
    plain = [
        value.model_dump(mode="json", exclude_defaults=True)
        if isinstance(value, BaseModel)
        else to_jsonable_python(value)
        for value in values
    ]
    return hashlib.sha256(_CANONICAL.encode(plain).encode()).hexdigest()[:16]


def now() -> datetime:
    return datetime.now(UTC)
