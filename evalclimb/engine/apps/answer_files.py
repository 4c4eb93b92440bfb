"""Tells which files hold answers: those that the eval reads cases from, and copies of them."""

import bz2
import codecs
import glob
import gzip
import hashlib
import html
import json
import lzma
import os
import re
import sqlite3
import zipfile
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow.parquet as pq
from pydantic import BaseModel

from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.dataset.case_sets import CASES, latest_manifest
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import File
from evalclimb.ground.formats.promptfoo_suite import prompt_files
from evalclimb.ground.formats.record import MISSHAPEN
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.review import LabelFileSpec, RecordedVerdicts
from evalclimb.ground.store.table import rows_of

# By the bytes of an input's words: what one case proves alone, with its answer, or with others.
_PROVES_ALONE, _PROVES_WITH_ANSWER, _SHORTEST_PHRASE = 80, 24, 8
_ENOUGH_CASES = 3
_SHORTEST_TEST = 32
_END_WORDS = 8
_CHUNK_BYTES, _OVERLAP_BYTES = 2_000_000, 100_000
_PLACEHOLDER = re.compile(r"\[\w+\]")
_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\[nrt]")
_WORD_BYTES = bytes(it if it > 127 or chr(it).isalnum() else 32 for it in range(256))
_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip.open, b"BZh": bz2.open, b"\xfd7z": lzma.open}


def named_answers(context: RunContext, needed: Collection[Path] = ()) -> set[Path]:
    """Returns the eval file, the stores, and all that cases and labels are read from.

    `needed` are the app's own code and prompts, which a source's folder may hold too.
    """
    eval_file, referred = context.eval_file, _referred(context)
    found = {Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()}
    found.update([Path(context.store.root)] if context.store.is_local else [])
    for base in {eval_file.root, context.snapshot.app_root}:
        found |= source_files(eval_file, base, needed, referred)
    return {form for path in found.difference(needed) for form in (path, path.resolve())}


def _referred(context: RunContext) -> list[str]:
    """Returns the files that the sources point to, such as hidden tests, by relative path."""
    eval_file, manifest = context.eval_file, latest_manifest(context.history)
    referred = set(manifest.referred if manifest else ())
    for source in source_files(eval_file, eval_file.root, ()) if referred else ():
        for suite in (source, *source.glob("*")):
            with suppress(InputError, OSError, *MISSHAPEN):
                if suite.suffix in (".yaml", ".yml", ".json"):
                    referred -= {*prompt_files(File(str(suite), suite.name))}
    paths = (url.removeprefix("file://") for url in referred)
    return [os.path.relpath(path, eval_file.root) for path in paths if path.startswith("/")]


def source_files(
    eval_file: EvalFile, base: Path, needed: Collection[Path], referred: Iterable[str] = ()
) -> set[Path]:
    """Returns the eval file and its sources, as they lie in the checkout `base`."""
    names = [eval_file.path.name, *_named_paths(eval_file.spec), *referred]
    return {path for name in names for path in _matches(base, name, [base, *needed])}


def _named_paths(section: object) -> Iterator[str]:
    """Walks the whole eval file, so that a source in a section of any name is found."""
    if isinstance(section, SourceSpec | LabelFileSpec | RecordedVerdicts) and section.path:
        yield section.path
    if isinstance(section, BaseModel | tuple):
        for part in section if isinstance(section, tuple) else vars(section).values():
            yield from _named_paths(part)


def _matches(base: Path, name: str, needed: Collection[Path]) -> list[Path]:
    """Returns what a path covers. A pattern covers its whole folder, unless the app is there."""
    written = Path(os.path.expanduser(name.removeprefix("file://")))  # noqa: PTH111
    plain = list(takewhile(lambda part: not glob.has_magic(part), written.parts))
    if os.path.exists(base / written):  # noqa: PTH110  (Path's fails on a name that is too long)
        fixed, below = base / written, "*"
    elif len(plain) < len(written.parts):
        fixed, below = base.joinpath(*plain), "/".join(written.parts[len(plain) :])
    else:
        return []
    fixed = Path(os.path.normpath(fixed))
    if not any(path.is_relative_to(fixed) for path in needed):
        return [fixed]
    found = glob.glob(below, root_dir=fixed, recursive=True) if fixed.is_dir() else []  # noqa: PTH207
    return [path for name in found for path in _matches(fixed, name, needed)]


def holds_cases(context: RunContext, file: Path) -> bool:
    """Returns whether a file holds held-out or sealed cases, or is a copy of a hidden test."""
    hidden = context.snapshot.once(_hidden_tests, partial(_hidden_tests, context))
    if hidden and (hashes := hidden.get(file.stat().st_size)):
        with file.open("rb") as content:
            if hashlib.file_digest(content, "sha256").hexdigest() in hashes:
                return True
    finder = context.snapshot.once(CaseFinder, lambda: CaseFinder(_unseen_cases(context)))
    return context.snapshot.once((CaseFinder, file), partial(finder.is_in, file))


def case_folders(context: RunContext, key: str) -> Iterator[list[dict[str, Any]]]:
    """Yields the files of each case's `workdir` or `hidden_tests`."""
    if manifest := latest_manifest(context.history):
        for (files,) in rows_of(context.store.arrow(CASES, manifest.case_set, [key])):
            yield json.loads(files)


def _hidden_tests(context: RunContext) -> dict[int, set[str]]:
    """Returns their hashes by size. A very short file, such as an `__init__.py`, tells nothing."""
    by_size = defaultdict(set)
    for file in (file for files in case_folders(context, "hidden_tests") for file in files):
        if file.get("size", 0) >= _SHORTEST_TEST:
            by_size[file["size"]].add(file["sha256"])
    return by_size


def _unseen_cases(context: RunContext) -> Iterator[tuple[str, str | None]]:
    if manifest := latest_manifest(context.history):
        columns = ["split", "input", "scenario", "expected"]
        rows = rows_of(context.store.arrow(CASES, manifest.case_set, columns))
        for split, text, scenario, expected in rows:
            if split != "train":
                yield scenario or text, expected


class _Sought(NamedTuple):
    """One case, as words with single spaces between them."""

    first: bytes
    last: bytes
    size: int
    answer: bytes


class CaseFinder:
    """Compares words alone, so that quoting, escapes, case and line breaks make no difference.

    A file holds cases if it has one long input, one of medium length with its answer, or three
    of any length. An input of a word or two counts only with its answer beside it.
    """

    def __init__(self, cases: Iterable[tuple[str, str | None]]) -> None:
        inputs = [(_longest_stretch(text), _words(expected or "")) for text, expected in cases]
        askers = Counter(words for words, _ in inputs)
        spread = Counter(word for words in askers for word in set(words))
        self._by_anchor: dict[Any, set[_Sought]] = defaultdict(set)
        """By their rarest three words in a row, or their only word."""
        for words, answer in inputs:
            if not words or askers[words] > _ENOUGH_CASES:  # an instruction names no one case
                continue
            inner = words[1:-1][:100] if len(words) > 4 else words
            rarest = min(_triples(inner), key=lambda it: sum(spread[w] for w in it), default=None)
            ends = b" ".join(words[:_END_WORDS]), b" ".join(words[-_END_WORDS:])
            sought = _Sought(*ends, len(b" ".join(words)), b" ".join(answer[:_END_WORDS]))
            self._by_anchor[rarest or max(words, key=len)].add(sought)
        self._enough = min(_ENOUGH_CASES, len(askers))

    def is_in(self, file: Path) -> bool:
        found: set[tuple[bytes, bytes]] = set()
        with suppress(Exception):  # of a damaged file, only the part that can be read counts
            for words in map(_words, _texts(file) if self._by_anchor else ()):
                anchors = self._by_anchor.keys() & words | self._by_anchor.keys() & _triples(words)
                text = b" %b " % b" ".join(words) if anchors else b""
                for case in (it for anchor in anchors for it in self._by_anchor[anchor]):
                    if _is_in_text(case, text):
                        found.add((case.first, case.last))
                        if len(found) >= self._enough or _is_proof(case, text):
                            return True
        return False


def _is_in_text(case: _Sought, text: bytes) -> bool:
    if case.size >= _SHORTEST_PHRASE:
        return case.first in text and case.last in text
    orders = ((case.first, case.answer), (case.answer, case.first))
    return bool(case.answer) and any(re.search(rb" %b( \S+){0,2} %b " % it, text) for it in orders)


def _is_proof(case: _Sought, text: bytes) -> bool:
    has_answer = bool(case.answer) and case.answer in text
    return case.size >= (_PROVES_WITH_ANSWER if has_answer else _PROVES_ALONE)


def _longest_stretch(text: str) -> tuple[bytes, ...]:
    """A copy that was made before redaction differs from the case at its placeholders."""
    stretches = [tuple(_words(part)) for part in _PLACEHOLDER.split(text)]
    return max(stretches, key=len)


def _triples(words: Any) -> Iterator[tuple[bytes, bytes, bytes]]:
    return zip(words, words[1:], words[2:], strict=False)


def _words(text: str) -> list[bytes]:
    def unescaped(escape: re.Match[str]) -> str:
        units = escape[0].replace("\\u", "")
        return " " if units == escape[0] else bytes.fromhex(units).decode("utf-16-be", "ignore")

    plain = html.unescape(_ESCAPES.sub(unescaped, text))
    return plain.encode(errors="ignore").lower().translate(_WORD_BYTES).split()


def _texts(file: Path) -> Iterator[str]:
    """Yields a file's text in pieces. Archives, spreadsheets and databases are unpacked."""
    with file.open("rb") as content:
        start = content.peek(16)
        if start.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(content) as archive:
                for member in archive.infolist():
                    yield from _pieces(archive.open(member))
        elif start.startswith(b"PAR1"):
            for batch in pq.ParquetFile(content).iter_batches(1000):
                yield str([[*row.values()] for row in batch.to_pylist()])
        elif start.startswith(b"SQLite format 3"):
            with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as database:
                for (name,) in database.execute("SELECT name FROM sqlite_master WHERE rootpage"):
                    with suppress(sqlite3.Error):  # an index is no table
                        rows = database.execute(f'SELECT * FROM "{name}"')
                        yield from map(str, iter(partial(rows.fetchmany, 1000), []))
        else:
            unpack = _UNPACKERS.get(start[:3])
            yield from _pieces(unpack(content) if unpack else content)


def _pieces(content: IO[bytes]) -> Iterator[str]:
    piece = content.read(_CHUNK_BYTES)
    is_wide = piece.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-8" if not is_wide else "utf-16-le" if piece[0] == 0xFF else "utf-16-be"
    while True:
        yield piece.decode(encoding, "ignore").replace("\ufeff", "")
        if not (more := content.read(_CHUNK_BYTES)):
            return
        piece = piece[-_OVERLAP_BYTES:] + more
