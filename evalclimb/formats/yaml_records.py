"""The records of a YAML file. Every scalar stays the text that was typed."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from evalclimb.errors import InputError
from evalclimb.formats.files import File
from evalclimb.formats.record import MAX_RECORD_CHARS, TOO_DEEP, Note, Record, too_deep
from evalclimb.spec.load import AsTyped

# As in `input: Order #12 is late`. A comment that is meant has a space after its #.
_CUT_BY_HASH = re.compile(r"""[ -]*(?:- |\w+: +)(?![ "'|>\[{]|\w+: )[^#]* #\w""")


def read_yaml(file: File, text: str) -> Iterator[Record | Note]:
    parser = YAML(typ="safe", pure=True)
    parser.Constructor = AsTyped
    try:
        documents = [document for document in parser.load_all(text) if document is not None]
        if too_deep(documents):
            raise RecursionError
    except RecursionError:
        raise InputError(f"{file.name}: {TOO_DEEP}.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file.name}, line {mark.line + 1}" if mark else file.name
        raise InputError(
            f"{place}: not valid YAML: {getattr(error, 'problem', error)}. Indent with spaces, "
            "and quote text that holds a colon or starts with a symbol."
        ) from None
    if _size(documents, {}) > MAX_RECORD_CHARS:
        raise InputError(f"{file.name}: its aliases expand past {MAX_RECORD_CHARS:,} characters.")
    for number, line in enumerate(text.split("\n"), 1):
        if _CUT_BY_HASH.match(line):
            problem = "YAML takes the text after ` #` for a comment. Quote the value to keep it"
            yield Note(text=f"{file.name}, line {number}: {problem}.")
    items = [item for doc in documents for item in (doc if isinstance(doc, list) else [doc])]
    for number, item in enumerate(items, 1):
        yield Record(f"{file.name}, item {number}", item, file.url)


def _size(value: Any, known: dict[int, int]) -> int:
    if not isinstance(value, dict | list):
        return len(str(value)) + 1
    if id(value) not in known:
        children = value.values() if isinstance(value, dict) else value
        known[id(value)] = 1 + sum(_size(child, known) for child in children)
    return known[id(value)]
