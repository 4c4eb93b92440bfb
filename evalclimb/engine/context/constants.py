"""Reads and rewrites one string constant of a Python file, and leaves every other byte alone."""

import ast
import io
import re
import textwrap
import tokenize
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from difflib import SequenceMatcher
from typing import NamedTuple

from evalclimb.ground.base.lines import in_style_of, lf_lines, with_lf

_WORD = re.compile(r"\S+ *\n?|\s")
_OPENING = re.compile(r"""(\w*)('{3}|"{3}|'|")""")
_LEAST_WIDTH = 60
"""New text among concatenated strings is wrapped like the longest of them, but no narrower."""


class ConstantError(Exception):
    """The name is not one plain string of the file. The message is a clause that says why."""


def read_constant(source: bytes, name: str) -> str:
    return str(_literal(_parse(source), name).value)


def without_constants(source: bytes, names: Collection[str]) -> str:
    """Returns the file's code apart from the text of these constants."""
    module = _parse(source)
    for name in names:
        _literal(module, name).value = ""
    return ast.unparse(module)


def with_constant(source: bytes, name: str, text: str) -> bytes:
    """Returns the file with the constant set to `text`, written as much as before as it can be."""
    node = _literal(_parse(source), name)
    if node.value == text:
        return source
    encoding = tokenize.detect_encoding(iter(source.splitlines(keepends=True)).__next__)[0]
    original = source.decode(encoding)
    plain = with_lf(original)
    start = _offset(plain, node.lineno, node.col_offset)
    end = _offset(plain, node.end_lineno or 0, node.end_col_offset or 0)

    def written(literal: str) -> bytes:
        whole = in_style_of(original, f"{plain[:start]}{literal}{plain[end:]}")
        return whole.encode(encoding, "backslashreplace")

    for literal in _literals(plain[start:end], text):
        with suppress(ConstantError):
            if read_constant(candidate := written(literal), name) == text:
                return candidate
    return written(ascii(text))


def _parse(source: bytes | str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise ConstantError(f"the file does not parse as Python: {error}") from None


def _literal(module: ast.Module, name: str) -> ast.Constant:
    statements = [it for it in module.body if _assigns(it, name)]
    if not statements:
        strings = filter(None, map(_string_name, module.body))
        raise ConstantError(
            f"the file assigns no {name} at its top level. Its string constants are: "
            f"{', '.join(strings) or 'none'}"
        )
    if len(statements) > 1:
        lines = " and ".join(str(statement.lineno) for statement in statements)
        raise ConstantError(f"{name} is assigned more than once, at lines {lines}")
    match statements[0]:
        case ast.Assign(value=node) | ast.AnnAssign(value=node) if _string_name(statements[0]):
            assert isinstance(node, ast.Constant)
            return node
    code = textwrap.shorten(ast.unparse(statements[0]), 60, placeholder=" ...")
    raise ConstantError(
        f"{name} is not a plain string (line {statements[0].lineno}: {code}). Assign the text "
        "alone to a name of its own, and format, strip or join it in another statement"
    )


def _string_name(statement: ast.stmt) -> str | None:
    match statement:
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str()))
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.Constant(value=str()))
        ):
            return name
    return None


def _assigns(node: ast.AST, name: str) -> bool:
    """Looks inside `if` and `try`, and not inside functions and classes, which have own names."""
    if isinstance(node, ast.Name):
        return node.id == name and isinstance(node.ctx, ast.Store)
    is_declaration = isinstance(node, ast.AnnAssign) and node.value is None
    if is_declaration or isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return False
    return any(_assigns(child, name) for child in ast.iter_child_nodes(node))


def _offset(text: str, line: int, column: int) -> int:
    """A syntax tree counts lines from 1, and columns in bytes of UTF-8."""
    lines = lf_lines(text)
    return sum(map(len, lines[: line - 1])) + len(lines[line - 1].encode()[:column].decode())


class _Piece(NamedTuple):
    """One of several concatenated strings, or one line of a triple-quoted string."""

    source: str
    value: str
    after: str = ""
    """The spaces and comments up to the next piece."""


def _literals(old: str, text: str) -> Iterator[str]:
    """Yields ways to write `text`, the closest to `old` first. One may not read back the same."""
    strings = _strings(old)
    opening = _OPENING.match(old)
    assert opening
    prefix, quote = opening.groups()
    if len(strings) > 1:
        yield _concatenated(strings, quote[0], text)
        return
    body = old[opening.end() : -len(quote)]
    if len(quote) == 1 and "\n" in text.rstrip("\n") and "\n" not in strings[0].value.rstrip("\n"):
        quote *= 3
    if "r" in prefix.lower():
        yield f"{prefix}{quote}{text}{quote}"
    elif len(opening[2]) == 3:
        lines = [_Piece(line, _value(f"{quote}{line}{quote}")) for line in lf_lines(body)]
        # A backslash after the opening quotes stands for no text, and stays.
        first = lines.pop(0).source if lines and not lines[0].value else ""
        parts = (
            _escaped(new, quote) + "".join(line.source for line in lines[at : at + 1])
            for new, at in _kept(lines, text)
        )
        yield f"{prefix}{quote}{first}{''.join(parts)}{quote}"
    yield f"{quote}{_escaped(text, quote)}{quote}"


def _strings(literal: str) -> list[_Piece]:
    tokens = tokenize.generate_tokens(io.StringIO(f"({literal})").readline)
    starts = [0, *(found.end() + 1 for found in re.finditer("\n", literal))]
    found = [token for token in tokens if token.type == tokenize.STRING]
    offsets = [starts[token.start[0] - 1] + token.start[1] - 1 for token in found]
    return [
        _Piece(token.string, _value(token.string), literal[start + len(token.string) : end])
        for token, start, end in zip(found, offsets, [*offsets[1:], len(literal)], strict=True)
    ]


def _value(literal: str) -> str:
    return read_constant(f"_ = {literal}".encode(), "_")


def _kept(pieces: Sequence[_Piece], text: str) -> Iterator[tuple[str, int]]:
    """Yields the position of each piece that `text` still holds, after the new text before it.

    The text after the last one comes with a position that is past the end.
    """
    old, new = _WORD.findall("".join(piece.value for piece in pieces)), _WORD.findall(text)
    blocks = [
        (len("".join(old[:at])), len("".join(new[:to])), len("".join(old[at : at + size])))
        for at, to, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    ]
    start = done = 0
    for position, piece in enumerate(pieces):
        end = start + len(piece.value)
        for at, to, size in blocks:
            if at <= start < end <= at + size:
                yield text[done : to + start - at], position
                done = to + end - at
        start = end
    yield text[done:], len(pieces)


def _concatenated(strings: Sequence[_Piece], quote: str, text: str) -> str:
    """Keeps the unchanged strings and every comment, and gives each new line a string."""
    first = strings[0].after
    gap = first[first.rfind("\n") :] if "#" in first or "\n\n" in first else first
    width = max(_LEAST_WIDTH, *(len(piece.value) for piece in strings))
    line = re.compile(rf"[^\n]{{0,{width}}}(?:\n+|\Z)|[^\n]{{1,{width}}} |[^\n ]+ ?")
    written: list[str] = []  # each string, and then what follows it
    done = 0
    for new, at in _kept(strings, text):
        for part in filter(None, line.findall(new)):
            written += [f"{quote}{_escaped(part, quote)}{quote}", gap]
        if comments := "".join(piece.after for piece in strings[done:at] if "#" in piece.after):
            written[-1:] = [written[-1] + comments if written and "#" in written[-1] else comments]
        for piece in strings[at : at + 1]:
            written += [piece.source, piece.after or gap]
        done = at + 1
    return "".join(written if "#" in "".join(written[-1:]) else written[:-1])


def _escaped(text: str, quote: str) -> str:
    """Returns the text as it is written between these quotes."""
    plain = "\n\t" if len(quote) == 3 else ""
    text = "".join(
        repr(char)[1:-1] if char == "\\" or not (char.isprintable() or char in plain) else char
        for char in text
    )
    closing = f"{quote[0]}(?={quote[1:]}|\\Z)"  # the start of closing quotes, or the last character
    return re.sub(closing, r"\\\g<0>", text)
