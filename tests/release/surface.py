"""Lists the public surface of the installed evalclimb, whatever its inner layout."""

import inspect
import pkgutil
from importlib import import_module
from typing import get_type_hints

import typer
from prefect.blocks.core import Block
from pydantic import BaseModel

import evalclimb
from evalclimb import Eval, blocks
from evalclimb.cli.main import app
from evalclimb.deployments import entrypoints


def commands():
    for name, command in typer.main.get_command(app).commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        yield from (f"{name} argument {place}" for place, _ in enumerate(arguments, 1))
        for option in command.params:
            yield from (f"{name} {flag}" for flag in option.opts if flag.startswith("-"))


def python_api():
    for module in (evalclimb, blocks):
        for name in module.__all__:
            yield f"{module.__name__}.{name}"
    for name in ("Brief", "Edit", "Patch"):
        kind = getattr(evalclimb, name)
        fields = getattr(kind, "model_fields", None) or inspect.signature(kind).parameters
        yield from (f"{name}.{field}" for field in fields)
    for name, method in inspect.getmembers(Eval, inspect.isfunction):
        if name == "__init__" or not name.startswith("_"):
            yield from _method(name, method)


def _method(name, method):
    yield f"Eval.{name}"
    for place, argument in enumerate(list(inspect.signature(method).parameters.values())[1:], 1):
        yield f"Eval.{name}({argument.name}={argument.default!r})"
        if argument.kind is not argument.KEYWORD_ONLY:
            yield f"Eval.{name} takes {argument.name} in place {place}"
    returned = get_type_hints(method).get("return")
    if inspect.isclass(returned) and issubclass(returned, BaseModel):
        yield from (f"Eval.{name}().{field}" for field in _fields(returned))


def prefect_names():
    for _, kind in inspect.getmembers(blocks, inspect.isclass):
        if issubclass(kind, Block) and not inspect.isabstract(kind):
            yield from (f"{kind.get_block_type_slug()}.{field}" for field in kind.model_fields)
    for name in ("build", "validate", "noise", "run", "nightly", "climb"):
        flow = getattr(entrypoints, name)
        yield f"flow {flow.name}"
        yield from (f"flow {flow.name}({field})" for field in flow.parameters.properties)


def results():
    """The `--json` fields of every command's result, by its class."""
    for module in pkgutil.walk_packages(evalclimb.__path__, "evalclimb."):
        if not module.name.startswith(("evalclimb.__main__", "evalclimb.data")):
            import_module(module.name)
    [base] = [kind for kind in get_type_hints(Eval.run)["return"].mro() if "frame" in vars(kind)]
    return {kind.__name__: sorted(_fields(kind)) for kind in _descendants(base)}


def _descendants(kind):
    return [found for child in kind.__subclasses__() for found in (child, *_descendants(child))]


def _fields(model):
    return keys(model.model_json_schema(mode="serialization"))


def keys(schema):
    """Every key that a JSON Schema allows, as a dotted path."""

    def walk(node, path, inside):
        if not isinstance(node, dict):
            return
        if (name := node.get("$ref", "").rpartition("/")[2]) and name not in inside:
            yield from walk(schema["$defs"][name], path, {*inside, name})
        for key, value in node.get("properties", {}).items():
            yield path + key
            yield from walk(value, f"{path}{key}.", inside)
        choices = [choice for key in ("anyOf", "oneOf", "allOf") for choice in node.get(key, ())]
        for inner in (*choices, node.get("items"), node.get("additionalProperties")):
            yield from walk(inner, path, inside)

    return set(walk(schema, "", set()))
