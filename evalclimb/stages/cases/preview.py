"""Shows what a file, or an eval's sources, would give."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import File, find_files
from evalclimb.ground.formats.record import Record
from evalclimb.ground.formats.records import read_records
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.load import MAX_BYTES, check_settings
from evalclimb.stages.cases.sources import Gatherer, Preview, preview_sources


def preview(path: str | Path, **source: Any) -> Preview:
    """Reads a file, folder or glob as a source with these keys; or reads an eval file's sources.

    Nothing is stored, and no model is called.
    """
    given = {key: value for key, value in source.items() if value not in (None, [])}
    if not _is_eval(Path(path)):
        spec = check_settings({"path": str(path), **given}, SourceSpec, "option")
        files = find_files(str(path), Path.cwd())
        return preview_sources(str(path), Gatherer(), [(spec, files)])
    if given:
        raise InputError(f"{path} is an eval file: set `{min(given)}` on a source inside it.")
    return _preview_eval(Path(path))


def _preview_eval(path: Path) -> Preview:
    # The store's libraries are slow to import, and a lone file needs none of them.
    from evalclimb.stages.cases.builder import source_files

    eval_file = EvalFile.load(path)
    gatherer = Gatherer.of(eval_file.spec)
    for block in filter(None, (source.block for source in eval_file.spec.cases)):
        gatherer.note(f"The block {block!r} is not shown: only a build pulls from it.")
    sources = [(source, source_files(eval_file, source)) for source in eval_file.spec.cases]
    return preview_sources(str(path), gatherer, sources)


def _is_eval(path: Path) -> bool:
    if path.is_dir():
        return (path / "eval.yaml").is_file()
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        return False
    data = None
    with suppress(InputError):  # reading it as a source says why
        items = read_records(File(str(path), str(path)), wanted=["app"])
        data = next((item.data for item in items if isinstance(item, Record)), None)
    return isinstance(data, dict) and isinstance(data.get("app"), dict) and "cases" in data
