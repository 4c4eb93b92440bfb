"""Build an eval you can trust, then improve an LLM app against it.

These names are the Python API. All else is internal, and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from evalclimb.api.eval import Eval
    from evalclimb.ground.base.errors import EvalclimbError
    from evalclimb.ground.base.variant import Edit, Patch
    from evalclimb.stages.climb.proposers.brief import Brief

__all__ = ["Brief", "Edit", "Eval", "EvalclimbError", "Patch"]

# Loaded on first use, so that the command line starts quickly.
_MODULES = {
    "Brief": "stages.climb.proposers.brief",
    "Edit": "ground.base.variant",
    "Eval": "api.eval",
    "EvalclimbError": "ground.base.errors",
    "Patch": "ground.base.variant",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'evalclimb' has no attribute {name!r}")
        return getattr(import_module(f"evalclimb.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
