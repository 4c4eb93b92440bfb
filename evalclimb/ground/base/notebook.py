"""A result as an HTML table, which is how a notebook shows it."""

from html import escape
from typing import Any

_FEW_RECORDS, _MOST_ROWS, _MOST_CHARS = 3, 20, 300


def as_html(value: Any) -> str:
    """Lays out JSON-like values. Empty fields are left out, and all text is escaped."""
    if isinstance(value, dict):
        if value and all(isinstance(item, dict) for item in value.values()):
            return _table([{"": name, **item} for name, item in value.items()])
        fields = ((name, item) for name, item in value.items() if item not in (None, "", [], {}))
        return _rows(f"<th>{escape(name)}</th><td>{as_html(item)}</td>" for name, item in fields)
    if isinstance(value, list):
        if value and all(isinstance(item, dict) for item in value):
            return _table(value)
        is_pair = len(value) == 2 and all(isinstance(item, float) for item in value)
        return (" to " if is_pair else ", ").join(map(as_html, value[:_MOST_ROWS])) + _more(value)
    text = "" if value is None else f"{value:.3g}" if isinstance(value, float) else str(value)
    return escape(text[:_MOST_CHARS]) + "…" * (len(text) > _MOST_CHARS)


def _table(records: list[dict[str, Any]]) -> str:
    """A few records are shown whole. Of many, the nested fields are left out."""
    deep = {name for record in records for name, item in record.items() if _is_deep(item)}
    if deep and len(records) <= _FEW_RECORDS:
        return "".join(map(as_html, records))
    names = [name for name in records[0] if name not in deep]
    header = "".join(f"<th>{escape(name)}</th>" for name in names)
    body = (
        "".join(f"<td>{as_html(record.get(name))}</td>" for name in names)
        for record in records[:_MOST_ROWS]
    )
    return _rows([header, *body]) + _more(records)


def _is_deep(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, list) and any(map(_is_deep, value)))


def _rows(rows: Any) -> str:
    return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


def _more(items: list[Any]) -> str:
    return f" and {len(items) - _MOST_ROWS:,} more" if len(items) > _MOST_ROWS else ""
