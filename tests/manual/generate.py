"""Writes the parts of the manual that come from the code: `make schema`."""

import json
from collections import Counter
from typing import Literal, get_args, get_origin

import typer

from evalclimb.cli.main import app
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.graders import BaseGraderSpec, CheckSpec
from evalclimb.ground.spec.schema import eval_schema
from evalclimb.ground.spec.section import ModelAccess, ModelSpec, Section
from evalclimb.ground.spec.service import BlockName
from tests.manual.pages import ROOT

MARK = "<!-- `make schema` generates the rest of this page. -->"
SHARED_KEYS = {"model keys": ModelSpec, "grader keys": BaseGraderSpec}


def commands():
    program = typer.main.get_command(app)
    uses = Counter(
        entry(option) for command in program.commands.values() for option in command.params
    )
    common = [line for line, count in uses.items() if count > 2]
    lines, panel = ["## Common arguments", "", *common], None
    for name, command in program.commands.items():
        if command.rich_help_panel != panel:
            panel = command.rich_help_panel
            lines += ["", f"## {panel}"]
        arguments = [usage(it) for it in command.params if it.param_type_name == "argument"]
        lines += ["", f"### `{' '.join([name, *arguments])}`", "", " ".join(command.help.split())]
        shared = [it for it in command.params if entry(it) in common]
        names = (it.opts[0] for it in shared if it.param_type_name == "option")
        if flags := [f"`{name}`" for name in names if name != "--json"]:
            lines.append(f"It takes {', '.join(flags)}.")
        if own := [entry(it) for it in command.params if it not in shared]:
            lines += ["", *own]
    return lines


def usage(argument):
    name = argument.metavar or argument.name.upper()
    return name if argument.required or "[" in name else f"[{name}]"


def entry(option):
    assert option.help, f"{option.name} needs a help text"
    if option.param_type_name == "argument":
        name = usage(option).strip("[].")
    else:
        name = "`, `".join(option.opts) + (
            "" if option.is_flag else f" {option.metavar or 'VALUE'}"
        )
    default = f" (default `{option.default}`)" if option.default else ""
    return f"- `{name}`{default}: {option.help}"


def eval_file():
    lines = section(EvalSpec, "", {})
    for title, model in SHARED_KEYS.items():
        keys = {name: it for name, it in model.model_fields.items() if name != "type"}
        keys |= {"negate": CheckSpec.model_fields["negate"]} if model is BaseGraderSpec else {}
        lines += [f"## {title.capitalize()}", "", *(key(*it) for it in keys.items()), ""]
    return lines


def section(model, path, described):
    """Returns the lines for a section and those within it. Each is described only once."""
    described[model] = path
    is_grader = issubclass(model, BaseGraderSpec)
    fields = {it.alias or name: it for name, it in model.model_fields.items()}
    about = [" ".join(model.__doc__.split())] if vars(model).get("__doc__") else []
    if issubclass(model, ModelAccess):
        about.append("It takes the [model keys](#model-keys).")
        fields = {name: it for name, it in fields.items() if name not in ModelSpec.model_fields}
    if is_grader:
        fields = {name: it for name, it in fields.items() if name not in CheckSpec.model_fields}
    keys, inner, graders = [], [], []
    for name, field in fields.items():
        link = ""
        for child in sections_in(field.annotation):
            if child is ModelSpec:
                link = "#model-keys"
            elif issubclass(child, BaseGraderSpec):
                [kind] = choices(child.model_fields["type"].annotation)
                graders += section(child, kind, described)
                link = "#grader-keys"
            elif child is not BlockName:
                if child not in described:
                    inner += section(child, f"{path}.{name}".lstrip("."), described)
                link = "#" + described[child].replace(".", "")
        keys.append(key(name, field, link))
    title = f"`{path}` grader" if is_grader else f"`{path}`" if path else "Top level"
    heading = "###" if "." in path else "##"
    opening = [" ".join(about), ""] if about else []
    return [f"{heading} {title}", "", *opening, *keys, "", *inner, *graders]


def key(name, field, link=""):
    assert field.description, f"{name} needs a docstring"
    notes = ["required"] if field.is_required() and name != "model" else []
    if (allowed := choices(field.annotation)) and bool not in within(field.annotation):
        notes.append(", ".join(f"`{it}`" for it in allowed))
    default = field.default
    if not (field.is_required() or isinstance(default, Section) or default in (None, (), {}, "")):
        several = default if isinstance(default, tuple) else [default]
        shown = (str(it).lower() if isinstance(it, bool) else it for it in several)
        notes += [] if default is False else ["default " + ", ".join(f"`{it}`" for it in shown)]
    label = f"[`{name}`]({link})" if link else f"`{name}`"
    label += f" ({'; '.join(notes)})" if notes else ""
    return f"- {label}: {' '.join(field.description.split())}"


def within(annotation):
    yield annotation
    for argument in get_args(annotation):
        yield from within(argument)


def sections_in(annotation):
    kinds = (it for it in within(annotation) if isinstance(it, type) and not get_origin(it))
    return [kind for kind in kinds if issubclass(kind, Section)]


def choices(annotation):
    literals = (it for it in within(annotation) if get_origin(it) is Literal)
    return [value for literal in literals for value in get_args(literal)]


def generated():
    """Returns the text that each generated file should have, by its path."""
    files = {ROOT / "docs/eval.schema.json": json.dumps(eval_schema(), indent=1) + "\n"}
    for name, lines in {"commands": commands(), "eval-file": eval_file()}.items():
        page = ROOT / f"docs/reference/{name}.md"
        opening = page.read_text(encoding="utf-8").partition(MARK)[0]
        files[page] = "\n".join([opening + MARK, "", *lines]).rstrip() + "\n"
    return files


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text, encoding="utf-8")
