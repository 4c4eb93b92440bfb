"""The whole method, on the shipped example."""

import logging
from itertools import count
from pathlib import Path

from evalclimb.api.climb import climb
from evalclimb.api.init import shipped, write_example
from evalclimb.climb.result import ClimbResult
from evalclimb.errors import ServiceError
from evalclimb.spec.edit import with_value
from evalclimb.spec.section import LOCAL_PREFIX

DEFAULT_MODEL = "local:HuggingFaceTB/SmolLM3-3B"
SMALL_MODEL = "local:HuggingFaceTB/SmolLM2-360M-Instruct"
_DOWNLOADS = {DEFAULT_MODEL: "6.2 GB", SMALL_MODEL: "0.7 GB"}
_OTHER_MODELS = (
    f"`--model claude-haiku-5-5` uses Claude, and `--model {SMALL_MODEL}` a 0.7 GB model."
)
log = logging.getLogger("evalclimb")


def demo(*, model: str = DEFAULT_MODEL, folder: str | Path | None = None) -> ClimbResult:
    """Copies the example to `folder`, by default a new ./evalclimb-demo, and climbs it."""
    spec = shipped("support/eval.yaml")
    if model.startswith(LOCAL_PREFIX):
        model = _fetch(model)
    else:  # Claude's answers vary, and one trial a case may not get past the noise gate
        spec = with_value(spec, "", "repeats", "3")
    place = Path(folder) if folder else _unused_folder()
    started = write_example(place, with_value(spec, "app", "model", model))
    log.info("Copied the example to %s. From here on: evalclimb climb %s", place, started.eval_file)
    return climb(started.eval_file)


def _fetch(model: str) -> str:
    """Gives the name that finds the model from any folder."""
    from evalclimb.models.local.model import open_local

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


def _unused_folder() -> Path:
    """An earlier demo may hold the user's edits, and has used its sealed cases."""
    folders = (Path("evalclimb-demo" + f"-{number}" * (number > 1)) for number in count(1))
    return next(folder for folder in folders if not folder.exists())
