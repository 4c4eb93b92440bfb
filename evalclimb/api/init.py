"""Writes a starter eval."""

from importlib.resources import files
from pathlib import Path

from evalclimb.errors import InputError
from evalclimb.frozen import Result
from evalclimb.spec.edit import with_value


class Started(Result):
    eval_file: str
    files: list[str]


def init(folder: str | Path = ".", *, model: str | None = None) -> Started:
    """Writes an eval file, a prompt and cases. It never overwrites a file."""
    spec = shipped("starter/eval.yaml")
    return write_example(Path(folder), with_value(spec, "app", "model", model) if model else spec)


def shipped(name: str) -> str:
    return files("evalclimb.data").joinpath(name).read_text(encoding="utf-8")


def write_example(folder: Path, spec: str) -> Started:
    """Writes this eval file beside the prompt and the tickets of the support example."""
    texts = {folder / name: shipped(f"support/{name}") for name in ("prompt.md", "tickets.csv")}
    texts = {folder / "eval.yaml": spec} | texts
    try:
        if taken := [str(path) for path in texts if path.exists()]:
            raise InputError(f"Already there: {', '.join(taken)}. Name another folder.")
        folder.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Name another.") from None
    return Started(eval_file=str(folder / "eval.yaml"), files=list(map(str, texts)))
