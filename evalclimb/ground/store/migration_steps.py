"""What differs between the rows of format 1 and those of format 2.

Format 1 has two kinds of part: commit 58e7b6f added columns that commit 57a2306 did not write. To
change what is stored, edit `_COLUMNS` or `_ROW_STEPS`. A step is given each row of format 1 once,
and changes it in place.
"""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from evalclimb.ground.base.case import FILE_FIELDS
from evalclimb.ground.base.frozen import NOT_RECORDED
from evalclimb.ground.store.migration_scores import count_app_failures, fault_of
from evalclimb.ground.store.migration_verdicts import add_verdicts

Harnesses = Callable[[], Mapping[tuple[str, str], Mapping[str, str]]]
"""Gives today's harness of each eval that is known to use the store, by its name and file."""
Row = dict[str, Any]
"""A row as Parquet holds it, so a nested value is JSON text."""

HASHED_PLACEHOLDERS = [re.compile(kinds) for kinds in ("", "email", ".*")]
"""The kinds of value whose placeholder held a hash in some format: none, e-mail addresses, or all.
A purge of format 1 left only an id that was made with them, so it cannot be migrated."""

_UNKNOWN_FILE = "(not recorded)"
_GRADERS = "the graders"
_BATCH_ROWS = 1000


@dataclass
class Facts:
    """What a step may need beside its row. Each is the same before and after any other step."""

    _harnesses: Harnesses
    _parts: Callable[[str], Iterable[Any]]

    def rows(self, table: str) -> Iterator[Row]:
        """Yields the rows of a table or a `table/run`, oldest first, migrated yet or not."""
        return (row for part in self._parts(table) for row in part.to_pylist())

    @cached_property
    def _today(self) -> Mapping[tuple[str, str], Mapping[str, str]]:
        return self._harnesses()

    @cached_property
    def harnesses(self) -> dict[str, Mapping[str, str]]:
        """Today's harnesses, by the eval's name."""
        return {name: harness for (name, _), harness in self._today.items()}

    @cached_property
    def runs(self) -> dict[str, Row]:
        return {row["id"]: row for row in self.rows("runs")}

    @cached_property
    def goals(self) -> dict[str, Row]:
        """The settings that hold the objective and margin of each climb and confirmation."""
        keys = {"start": "noise", "design": "goal"}
        rows = (row for row in self.rows("results") if row["step"] in keys)
        return {row["run"]: json.loads(row["result"])[keys[row["step"]]] for row in rows}

    @cached_property
    def rounds(self) -> list[Row]:
        return list(self.rows("rounds"))

    @cached_property
    def evals(self) -> list[tuple[str, str]]:
        """The name and file of each eval that uses the store, or once did."""
        gone = {run["name"] for run in self.runs.values()} - self.harnesses.keys()
        return sorted([*self._today, *((name, _UNKNOWN_FILE) for name in gone)])

    @cached_property
    def panels(self) -> dict[str, str]:
        """The whole fingerprint of the graders, by the first part, which is all that 57a2306 kept.

        The rest covers the helpers of a user's own graders: those first stored, or else today's.
        58e7b6f kept that too, but not the values that graders have captured, which are today's.
        """
        stored = [json.loads(run["harness"]) for run in self.runs.values()]
        seen = [harness.get(_GRADERS, "") for harness in (*stored, *self.harnesses.values())]
        whole = {it.rpartition("+")[0]: it for it in reversed(seen) if it.count("+") == 2}
        return whole | {
            it.partition("+")[0]: whole.get(it, it) for it in reversed(seen) if "+" in it
        }


def migrated(table: str, part: Any, facts: Facts) -> Any:
    """Returns a part of format 1 as one of format 2."""
    rows = _with_columns(table, part) if table in _COLUMNS else part
    if table in _ROW_STEPS or table in _OWNED:
        batches = (
            pa.RecordBatch.from_pylist(list(_stepped(table, batch.to_pylist(), facts)), rows.schema)
            for batch in rows.to_batches(_BATCH_ROWS)
        )
        rows = pa.Table.from_batches(batches, rows.schema)
    return rows.replace_schema_metadata(part.schema.metadata)


def _with_columns(table: str, part: Any) -> Any:
    def added(name: str) -> Any:
        kind, value = _ADDED.get((table, name), (pa.string(), None))
        return pa.repeat(pa.scalar(value, kind), len(part))

    names, present = _COLUMNS[table].split(), part.column_names
    return pa.table({name: part[name] if name in present else added(name) for name in names})


def _stepped(table: str, rows: list[Row], facts: Facts) -> Iterator[Row]:
    for row in rows:
        for step in _ROW_STEPS.get(table, ()):
            step(row, facts)
        if table in _OWNED and row["name"] is None:
            yield from (row | {"name": name, "file": file} for name, file in _owners(row, facts))
        else:
            yield row


def _owners(row: Row, facts: Facts) -> list[tuple[str, str]]:
    """57a2306 named no eval, so its rows are every eval's. A case set is theirs that ran it."""
    runs = facts.runs.values() if "case_set" in row else ()
    users = {run["name"] for run in runs if run["case_set"] == row["case_set"]}
    others = {run["name"] for run in runs} - users if users else set()
    return [owner for owner in facts.evals if owner[0] not in others] or [("", _UNKNOWN_FILE)]


def _fill_trial(row: Row, _: Facts) -> None:
    if row["round"] is None:
        named = re.match(r"round (\d+):", row["step"])
        row["round"] = int(named[1]) if named else 0
    row["fault"] = fault_of(row)


def _fill_grading(row: Row, _: Facts) -> None:
    row["grading"] = row["grading"] or 0


def _complete_panel(row: Row, facts: Facts) -> None:
    row["panel"] = facts.panels.get(row["panel"], row["panel"])


def _complete_run(row: Row, facts: Facts) -> None:
    """57a2306 kept no file name, and no fingerprint of a large folder of code."""
    if row["eval_file"] is None:
        harness, today = json.loads(row["harness"]), facts.harnesses.get(row["name"], {})
        folders = {key: value for key, value in today.items() if key.endswith("/")}
        row.update(eval_file=_UNKNOWN_FILE, harness=json.dumps(folders | harness))


def _complete_harness(row: Row, facts: Facts) -> None:
    """No release kept a fingerprint of the values in the app's variables and data files."""
    harness = json.loads(row["harness"])
    panel = facts.panels.get(harness[_GRADERS], harness[_GRADERS])
    row["harness"] = json.dumps(harness | {_GRADERS: panel, "the values in": NOT_RECORDED})


def _name_draft_parent(row: Row, facts: Facts) -> None:
    """The drafts of a round that is unfinished are taken to change the incumbent."""
    if row["parent"] is None:
        row["parent"] = facts.runs.get(row["run"], {}).get("baseline", "")
        for played in (played for played in facts.rounds if played["run"] == row["run"]):
            if played["number"] == row["round"]:
                row["parent"] = played["parent"]
            elif played["number"] < row["round"] and played["decision"] == "kept":
                row["parent"] = played["variant"]


def _name_pin_owner(row: Row, facts: Facts) -> None:
    if row["eval"] is None:
        row.update(eval=facts.runs.get(row["run"], {}).get("name", ""), eval_file=_UNKNOWN_FILE)


def _update_result(row: Row, facts: Facts) -> None:
    result, command = json.loads(row["result"]), facts.runs.get(row["run"], {}).get("command", "")
    if (command, row["step"]) == ("climb", "start"):
        result["model_options"] = result.pop("rungs")
    if command == "nightly" and result.get("verdict") == "regression" and "fell_from" not in result:
        # 57a2306 did not say which reference a night fell from. It is taken to be the furthest.
        references = [name for name in ("baseline", "last_good") if result.get(name)]
        result["fell_from"] = min(references, key=lambda name: result[name]["change"] or 0)
    noise = result.get("noise") or result
    if isinstance(noise.get("confirm"), dict):
        noise["confirm"]["best_floor"] = noise["confirm"]["floor"]
    if command in ("run", "nightly", "side-by-side") and row["step"] == "final":
        count_app_failures(result, facts.runs[row["run"]], facts.runs, facts.rows)
    add_verdicts(result, command, facts.goals.get(row["run"], {}))
    row["result"] = json.dumps(result, ensure_ascii=False)


_COLUMNS = {
    "accumulated": "name file case_id case family pinned supersedes",
    "case_sets": "name file case_set built_at stamp referred result reader reading grading proof "
    "rereads",
    "cases": "id input attachments history follow_ups scenario metadata fixtures files workdir "
    "hidden_tests expected also_accepted expects_refusal must_pass graders unchecked logged "
    "later_turns tags kind source created_at group split case_set",
    "commissions": "name file run gap asked valid duplicates",
    "drafts": "run round number parent patch variant refusal withheld parts",
    "grades": "grader required passed score reason criteria flipped details cost_usd run variant "
    "case_id repeat panel grading",
    "pins": "name run pinned_at eval eval_file",
    "placements": "name file case_id split group family wording context",
    "purged": "id purged_at core source_id",
    "receipts": "name file source key at pulled_at",
    "review_outputs": "id case_id output by_verdict whole",
    "reviews": "id at reviewer case_id note undoes by_model output criterion verdict answer "
    "settling",
    "rounds": "run number move incumbent parent variant patch model effort decision decided_by "
    "reason overfit declined flags train heldout shift discarded waiting trials cost_usd",
    "runs": "id command name eval_file started_at case_set baseline harness options flow_run "
    "conditions",
    "spend": "run at role model calls input_tokens output_tokens cache_read_tokens "
    "cache_write_tokens cost_usd held_calls held_usd batch probe unreported",
    "trials": "run variant case_id repeat step round started_at outcome fault error transient "
    "answer transcript context end_state diff ended_by stop_reason served_model latency_s calls "
    "input_tokens output_tokens cache_read_tokens cache_write_tokens cost_usd steady_usd",
}
"""The columns of format 2, in order, for each table that had others."""

_ADDED: dict[tuple[str, str], tuple[Any, Any]] = {
    ("case_sets", "reader"): (pa.string(), "0.1.0"),
    ("case_sets", "reading"): (pa.string(), ""),
    ("case_sets", "grading"): (pa.string(), ""),
    ("case_sets", "proof"): (pa.string(), "sealed"),
    **{("cases", name): (pa.string(), "[]") for name in ("attachments", *FILE_FIELDS)},
    ("cases", "scenario"): (pa.string(), ""),
    ("cases", "metadata"): (pa.string(), "{}"),
    ("drafts", "parts"): (pa.list_(pa.string()), []),
    ("grades", "score"): (pa.float64(), None),
    ("grades", "grading"): (pa.int64(), 0),
    ("placements", "context"): (pa.string(), ""),
    ("purged", "core"): (pa.string(), ""),
    ("purged", "source_id"): (pa.string(), ""),
    ("receipts", "pulled_at"): (pa.timestamp("us", tz="UTC"), None),
    ("review_outputs", "by_verdict"): (pa.bool_(), True),  # format 1 did not say, so it may be
    ("review_outputs", "whole"): (pa.bool_(), False),
    ("rounds", "declined"): (pa.bool_(), False),
    ("spend", "probe"): (pa.bool_(), False),
    ("spend", "unreported"): (pa.int64(), 0),
    ("trials", "diff"): (pa.string(), ""),
    ("trials", "round"): (pa.int64(), None),
    ("trials", "steady_usd"): (pa.float64(), None),
}
"""The type and value of a column that a part lacks. Any other is text, and null."""

_OWNED = ("accumulated", "case_sets", "commissions", "placements", "receipts")

_ROW_STEPS: dict[str, list[Callable[[Row, Facts], None]]] = {
    "anchors": [_complete_panel],
    "drafts": [_name_draft_parent],
    "grades": [_fill_grading, _complete_panel],
    "pins": [_name_pin_owner],
    "results": [_update_result],
    "runs": [_complete_harness, _complete_run],
    "trials": [_fill_trial],
}
