"""Writes what is shipped: a starter eval, the Agent Skill, and the demo, which it then climbs."""

import json
import logging
import os
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

from evalclimb.ground.base.errors import InputError, ServiceError
from evalclimb.ground.base.frozen import Result
from evalclimb.ground.spec.load import with_value
from evalclimb.ground.spec.schema import eval_schema
from evalclimb.ground.spec.section import LOCAL_PREFIX

if TYPE_CHECKING:
    from evalclimb.stages.climb.result import ClimbResult

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_DOWNLOADS = {DEFAULT_MODEL: "6.2 GB", SMALL_MODEL: "0.7 GB"}
_OTHER_MODELS = (
    f"`--model claude-haiku-5-5` uses Claude, and `--model {SMALL_MODEL}` a 0.7 GB model."
)
log = logging.getLogger("evalclimb")


class Started(Result):
    eval_file: str
    files: list[str]


def init(folder: str | Path = ".", *, model: str | None = None) -> Started:
    """Writes an eval file, a prompt and cases. It never overwrites a file."""
    spec = shipped("starter/eval.yaml")
    return _write_example(Path(folder), with_value(spec, "app", "model", model) if model else spec)


class Installed(Result):
    files: list[str]


def install_skill(skills: str | Path = ".claude/skills", *, force: bool = False) -> Installed:
    """Writes the Agent Skill, with the eval file's schema beside it, into a folder of skills."""
    folder, skill = Path(skills) / "evalclimb", shipped("skill/SKILL.md")
    path = folder / "SKILL.md"
    if path.is_file() and path.read_bytes() != skill.encode() and not force:
        raise InputError(f"{path} differs from this version's. Add --force to replace it.")
    texts = {path: skill, folder / "eval.schema.json": json.dumps(eval_schema(), indent=1)}
    _write(folder, texts)
    return Installed(files=list(map(str, texts)))


def shipped(name: str) -> str:
    return files("evalclimb.data").joinpath(name).read_text(encoding="utf-8")


def _write_example(folder: Path, spec: str) -> Started:
    """Writes this eval file beside the prompt and the tickets of the support example."""
    texts = {folder / name: shipped(f"support/{name}") for name in ("prompt.md", "tickets.csv")}
    texts = {folder / "eval.yaml": spec} | texts
    if taken := [str(path) for path in texts if os.path.lexists(path)]:
        raise InputError(f"Already there: {', '.join(taken)}. Name another folder.")
    _write(folder, texts)
    return Started(eval_file=str(folder / "eval.yaml"), files=list(map(str, texts)))


def _write(folder: Path, texts: dict[Path, str]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Name another.") from None


def demo(*, model: str = DEFAULT_MODEL, folder: Path) -> "ClimbResult":
    """Copies the example to `folder`, and climbs it."""
    from evalclimb.api.eval import Eval

    spec = shipped("support/eval.yaml")
    if model.startswith(LOCAL_PREFIX):
        model = _fetch(model)
    else:  # Claude's answers vary, and one trial a case may not get past the noise gate
        spec = with_value(spec, "", "repeats", "3")
    started = _write_example(folder, with_value(spec, "app", "model", model))
    log.info(
        "Copied the example to %s. From here on: evalclimb climb %s", folder, started.eval_file
    )
    return Eval(started.eval_file).climb()


def _fetch(model: str) -> str:
    """Gives the name that finds the model from any folder."""
    from evalclimb.engine.models.local.model import open_local

    name = model.removeprefix(LOCAL_PREFIX)
    if model in _DOWNLOADS:
        log.info("%s runs on this machine; its first use downloads %s.", name, _DOWNLOADS[model])
    if model == DEFAULT_MODEL:
        log.info(_OTHER_MODELS)
    try:
        open_local(name, Path())
    except ServiceError as error:
        raise ServiceError(f"{error}\n{_OTHER_MODELS}") from None
    return LOCAL_PREFIX + str(Path(name).resolve()) if Path(name).is_dir() else model


def unused_demo_folder() -> Path:
    """An earlier demo may hold the user's edits, and has used its sealed cases."""
    folders = (Path("evalclimb-demo" + f"-{number}" * (number > 1)) for number in count(1))
    return next(folder for folder in folders if not folder.exists())
