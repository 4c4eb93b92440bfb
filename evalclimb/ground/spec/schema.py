"""The eval file's JSON Schema."""

from typing import Any

from evalclimb.ground.spec.evalfile import EvalSpec


def eval_schema() -> dict[str, Any]:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | EvalSpec.model_json_schema()
