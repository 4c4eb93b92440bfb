"""Finds a checkpoint in a folder or on the hub, and keeps its converted copy."""

import logging
import shutil
import tempfile
from pathlib import Path

from huggingface_hub import constants

from evalclimb.errors import InputError, ServiceError
from evalclimb.frozen import fingerprint
from evalclimb.models.local.chat import ChatTemplate
from evalclimb.models.local.config import ModelConfig
from evalclimb.models.local.convert import convert
from evalclimb.models.local.hub import download

_TOKENIZER_FILES = ("tokenizer.json", "tokenizer_config.json")
_FORMAT = 1  # of a converted copy
log = logging.getLogger("evalclimb")


def converted(name: str, root: Path) -> Path:
    """A hub model stays as it was first downloaded, so scores do not move when the hub does."""
    folder = root / Path(name).expanduser()
    if folder.is_dir():
        files = sorted((f.name, f.stat().st_size, f.stat().st_mtime_ns) for f in folder.glob("*.*"))
        key = f"{folder.resolve().name}-{fingerprint(str(folder.resolve()), files)}"
    elif name.startswith((".", "/", "~")) or name.count("/") != 1:
        raise InputError(
            f"local:{name}: there is no folder {folder}, and a hub id has the form owner/model."
        )
    else:
        key = name.replace("/", "--")
    target = Path(constants.HF_ASSETS_CACHE) / "evalclimb" / f"int8-{_FORMAT}" / key
    if not target.exists():
        source = folder if folder.is_dir() else download(name)
        _check(source, name)
        log.info("Converting %s, once, into %s", name, target)
        try:
            _store(source, target)
        except OSError as error:
            raise ServiceError(
                f"Cannot write the converted model to {target}: {error.strerror}. "
                "Free some space, or set HF_HOME to another folder."
            ) from None
    return target


def _check(source: Path, name: str) -> None:
    ModelConfig.load(source / "config.json", name)
    for file in _TOKENIZER_FILES:
        if not (source / file).exists():
            raise InputError(f"local:{name}: {file} is missing. Save the tokenizer with the model.")
    ChatTemplate(source)


def _store(source: Path, target: Path) -> None:
    """The copy appears whole or not at all, also when two processes convert at once."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        draft = Path(scratch) / "model"
        draft.mkdir()
        convert(source, draft)
        shutil.copyfile(source / "config.json", draft / "checkpoint.json")
        for file in (*_TOKENIZER_FILES, "chat_template.jinja"):
            if (source / file).exists():
                shutil.copyfile(source / file, draft / file)
        if not target.exists():
            draft.rename(target)
