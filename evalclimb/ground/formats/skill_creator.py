"""skill-creator's `evals/evals.json`, and its lists of queries that should trigger a skill."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from evalclimb.ground.base.batches import batched
from evalclimb.ground.base.files import StoredFile
from evalclimb.ground.formats.columns import named_columns
from evalclimb.ground.formats.conversation import Conversation, Format, Found, as_object, attempt
from evalclimb.ground.formats.fields import (
    as_list,
    as_tags,
    as_text,
    field,
    first,
    fold,
    has,
    is_empty,
)
from evalclimb.ground.formats.files import folder_files
from evalclimb.ground.formats.record import MAX_WORKDIR_FILES, BadRecordError, Note, Record, Skipped
from evalclimb.ground.formats.table import as_answers, as_graders, input_messages
from evalclimb.ground.spec.cases import SourceSpec
from evalclimb.ground.spec.graders import MOST_CRITERIA

EMPTY_REPOSITORY = (StoredFile(name=".gitkeep", origin="data:,"),)
_STATEMENTS = ("text", "assertion", "description", "check")
_BESIDE_A_STATEMENT = {"id", "name", "type", "passed", "evidence"}
_LISTS = {"expectations", "assertions", "files", "tags"}


def with_unchecked(case: Conversation, unchecked: dict[str, str]) -> Iterator[Found]:
    """Yields the case, marked so that it never runs if it has assertions that no grader checks.

    `unchecked` gives the reason for each of them.
    """
    for assertion, why in unchecked.items():
        yield Note(text=f"{case.place} will not run: {assertion:.80} cannot be checked, as {why}.")
    yield case.model_copy(update={"unchecked": tuple(unchecked)})


def _is_eval(data: Any) -> bool:
    states = any(isinstance(field(data, key), list) for key in ("expectations", "assertions"))
    is_query = has(data, "should_trigger") and bool(first(data, "prompt", "query"))
    return is_query or (has(data, "prompt", "expected_output") and states)


def _recognises(data: dict[str, Any]) -> bool:
    listed = data.get("evals")
    is_suite = isinstance(listed, list) and any(first(it, "prompt", "query") for it in listed)
    return is_suite or _is_eval(data)


def _read(records: Iterable[Record], source: SourceSpec) -> Iterator[Found]:
    for whole in records:
        evals = [whole]
        if isinstance(whole.data, dict) and isinstance(whole.data.get("evals"), list):
            place = whole.place.removesuffix(", item 1")
            listed = enumerate(whole.data["evals"], 1)
            evals = [Record(f"{place}, eval {number}", it, whole.url) for number, it in listed]
        for record in evals:
            found = attempt(record.place, _case, record, source)
            yield from [found] if isinstance(found, Skipped) else found


def _case(record: Record, source: SourceSpec) -> list[Found]:
    data = as_object(record)
    if not (messages := input_messages([as_text(first(data, "prompt", "query"))])):
        raise BadRecordError("its `prompt` is missing or empty")
    graders, unchecked = _rubrics(record)
    for key, value in data.items():
        is_read = fold(key) in _LISTS | named_columns(source)
        if not is_read and isinstance(value, list | dict) and value:
            unchecked[f"`{key}`"] = (
                "it is no key of this format. If it holds no assertions, or your own grader "
                "reads it, name it under the source's `metadata`"
            )
    answers = as_answers(as_text(field(data, "expected_output")))
    if (should := as_text(field(data, "should_trigger")).lower()) in ("true", "false"):
        is_all = not (graders or answers)
        check = {"negate": True} if should == "false" else {"required": is_all}
        graders += as_graders([{"type": "skill_used", **check}])
    elif should:
        raise BadRecordError("its `should_trigger` is neither true nor false")
    suite = Path(record.url).parent
    root = suite.parent if suite.name == "evals" else suite
    files = [_input_file(as_text(name), root, suite) for name in as_list(field(data, "files"))]
    workdir = tuple(file for each in files for file in each)
    if any(Path(record.url) == root / file.origin for file in workdir):
        raise BadRecordError("its `files` hold the evals, so the agent would see the answers")
    case = Conversation(
        place=record.place,
        messages=messages,
        is_case=True,
        answers=answers,
        graders=tuple(graders),
        workdir=workdir or EMPTY_REPOSITORY,
        tags=(*as_tags(field(data, "tags")), *as_tags(field(data, "category"))),
        url=str(root / "SKILL.md"),
        fields={"evals": data} | data,
    )
    return list(with_unchecked(case, unchecked))


def _rubrics(record: Record) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """Returns the rubrics that hold an eval's statements, and the assertions that are none."""
    criteria: dict[str, None] = {}
    unchecked = {}
    lists = (as_list(field(record.data, key)) for key in ("expectations", "assertions"))
    for written in (it for each in lists for it in each if not is_empty(it)):
        found = attempt(record.place, _statement, written)
        if isinstance(found, Skipped):
            unchecked[as_text(written)] = found.reason.removesuffix(".")
        else:
            criteria[found] = None
    parts = map(list, batched(criteria, MOST_CRITERIA))
    sees = ["transcript", "diff", "answer"]
    rubrics = [{"type": "rubric", "criteria": part, "sees": sees} for part in parts]
    return list(as_graders(rubrics)), unchecked


def _statement(written: Any) -> str:
    if isinstance(written, dict):
        key = next((key for key in _STATEMENTS if isinstance(written.get(key), str)), None)
        if not key or written.keys() - {key, *_BESIDE_A_STATEMENT}:
            raise BadRecordError("it is more than a statement for a judge")
        written = written[key]
    as_graders([{"type": "rubric", "criteria": [written]}])
    return as_text(written).strip()


def _input_file(name: str, root: Path, suite: Path) -> list[StoredFile]:
    """Paths start at the skill's folder, though many authors start them beside the evals."""
    is_beside = not (root / name).exists() and (suite / name).exists()
    return files_at(suite if is_beside else root, name, root)


def files_at(start: Path, name: str, root: Path) -> list[StoredFile]:
    """Returns a file or a folder's files, named as the case names them, with origins in `root`."""
    written = Path(name.replace("\\", "/"))
    if written.is_absolute() or ".." in written.parts:
        raise BadRecordError(f"{name!r:.200} is outside the folder of the skill or the case")
    inner = folder_files(str(start / written), MAX_WORKDIR_FILES + 1)
    if len(inner) > MAX_WORKDIR_FILES:
        raise BadRecordError(
            f"{name!r:.200} holds more than {MAX_WORKDIR_FILES:,} files, the limit"
        )
    paths = [written / each for each in inner] or [written]
    return [
        StoredFile(name=path.as_posix(), origin=(start / path).relative_to(root).as_posix())
        for path in paths
    ]


SKILL_CREATOR = Format("skill_creator", "handwritten", _recognises, _read)
