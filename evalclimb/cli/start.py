"""Commands that a new user starts with: `docs`, `demo`, `init`, `skill` and `doctor`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from evalclimb.cli.climb import show_climb
from evalclimb.cli.options import EvalArgument, JsonOption
from evalclimb.cli.output import finish, printable_lines, stdout
from evalclimb.ground.base.figures import counted, dollars
from evalclimb.presentation.advice import Reader

if TYPE_CHECKING:
    from evalclimb.api.doctor import Diagnosis
    from evalclimb.api.examples import Started


def docs(
    page: Annotated[
        str | None, typer.Argument(help="A page, such as tickets. Default: list the pages.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Print a guide or another page of the manual."""
    from evalclimb.api.manual import read_page

    finish(lambda: read_page(page), lambda found: stdout.print(found.text), as_json)


def demo(
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="A Claude model, or local:ID. Default: SmolLM3-3B."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--dir", metavar="DIR", help="Where to work. Default: ./evalclimb-demo."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Watch a model improve a prompt that sorts support tickets."""
    from evalclimb.api.examples import DEFAULT_MODEL, demo, unused_demo_folder

    place = folder or unused_demo_folder()
    reader = Reader("page", "climb", str(place))  # from here on, the commands are the usual ones
    finish(lambda: demo(model=model or DEFAULT_MODEL, folder=place), show_climb, as_json, reader)


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write it.")] = Path(),
    model: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The app's model: a Claude model, or local:ID."),
    ] = None,
    example: Annotated[
        str,
        typer.Option(
            metavar="NAME",
            help="starter, agent, coding-skill, cortex, node, pydantic-ai, rag or support.",
        ),
    ] = "starter",
    as_json: JsonOption = False,
) -> None:
    """Write a working example: an eval file, an app and cases."""
    from evalclimb.api.examples import init

    finish(lambda: init(folder, model=model, example=example), _show_init, as_json)


def _show_init(started: "Started") -> None:
    name = shlex.quote(started.eval_file)
    stdout.print(
        f"Wrote {name} and {counted(len(started.files) - 1, 'file')} beside it.\n"
        "Do what its comments ask, then try these. Claude needs ANTHROPIC_API_KEY.\n\n"
        f"  evalclimb plan {name}    # estimates calls and cost, and spends nothing\n"
        f"  evalclimb run {name}     # scores the app\n"
        f"  evalclimb climb {name}   # improves it"
    )


def skill(
    skills: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="The folder in which your agent finds skills.")
    ] = Path(".claude/skills"),
    force: Annotated[bool, typer.Option("--force", help="Replace an existing copy.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Install the Agent Skill that teaches a coding agent to build an eval and climb it."""
    from evalclimb.api.examples import install_skill

    finish(
        lambda: install_skill(skills, force=force),
        lambda installed: stdout.print(
            f"Wrote {', '.join(installed.files)}.\n"
            'Now ask your coding agent: "Build an eval for this app, and climb it."'
        ),
        as_json,
    )


def doctor(eval_file: EvalArgument, as_json: JsonOption = False) -> None:
    """Check the setup: the store, the sandbox, the sources, and one call to each model."""

    def work() -> "Diagnosis":
        from evalclimb.api.doctor import doctor

        return doctor(eval_file)

    finish(work, _show_doctor, as_json)


def _show_doctor(diagnosis: "Diagnosis") -> None:
    for check in diagnosis.checks:
        mark, style = ("ok", None) if check.passed else ("FAILED", "red")
        stdout.print(printable_lines(f"{mark:<7}{check.part}: {check.detail}"), style=style)
    stdout.print(f"{counted(diagnosis.calls, 'call')}, cost {dollars(diagnosis.cost_usd)}.")
