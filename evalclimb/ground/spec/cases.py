"""The `cases` and `build` sections."""

from typing import Annotated, Literal, Self, get_args

import regex
from pydantic import AfterValidator, Field, model_validator

from evalclimb.ground.base.case import Kind
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.spec.section import ModelSpec, Names, Section

TurnChoice = Literal["first", "last", "each", "whole"]
PrivateKind = Literal[
    "email", "phone", "card", "account", "secret", "ip", "address", "birth_date", "name"
]
PRIVATE_KINDS: tuple[PrivateKind, ...] = get_args(PrivateKind)


def _check_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("name one such as utf-8, cp1251 or shift_jis") from None
    return name


def _check_pattern(pattern: str) -> str:
    try:
        if regex.fullmatch(pattern, ""):
            raise ValueError("it matches empty text; make it need at least one character")
    except regex.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


class SourceSpec(Section):
    """Name a `path` or a `block`. Column names ignore case, spaces, hyphens and underscores, and
    `a.b` reaches into JSON."""

    path: str | None = Field(None, min_length=1)
    """A file, folder or glob, local or `s3://`, gzipped or not."""
    block: str | None = None
    """The name of a Prefect source block. Its cases accumulate across builds."""
    kind: Kind | None = None
    """Where the cases come from. Default: inferred from the format. Setting `handwritten` turns
    redaction off."""
    records: str | None = Field(None, min_length=1)
    """The list inside a document that holds the records, such as `paragraphs.questions`. Each
    record also has the fields of the objects around it. `*` stands for every key."""
    input: Names = ()
    """The column of inputs, or several to join."""
    expected: str | None = None
    """The column of right answers. A list, in JSON, YAML or Parquet, gives alternatives. A list of
    `options` is one answer that needs them all."""
    options: Names = ()
    """The column that lists a question's options, or one column for each. They follow the input,
    as a lettered list."""
    first_option: int | None = Field(None, ge=0, le=1)
    """Whether `expected` counts the options from 0 or from 1, if it gives a position."""
    history: str | None = None
    """The column that holds the earlier turns, as messages or as pairs of question and answer."""
    follow_ups: str | None = None
    """The column that lists the user's later messages. If `input` names it too, the first in the
    list is the input."""
    split: str | None = None
    """A column of `train`, `heldout` or `sealed`. Empty cells are assigned automatically."""
    tags: Names = ()
    """Columns of tags, as lists or separated by commas or semicolons."""
    group: str | None = None
    """A column, such as a customer id, whose equal values stay in one split."""
    logged: str | None = None
    """The column of answers that production gave."""
    context: str | None = None
    """The column of passages retrieved for those answers."""
    created_at: str | None = None
    """The column of times, in UTC unless they name a zone."""
    scenario: str | None = None
    """The column that tells a simulated user who they are and what they want."""
    metadata: Names = ()
    """Columns that graders may read, and the app never sees."""
    turn: TurnChoice = "first"
    """Which user messages of a conversation become cases. `whole` is `first`, with the rest of the
    conversation as the logged answer."""
    redact: bool | None = None
    """Replace personal data and secrets. By default, unless `kind` is set to `handwritten`."""
    attachments: bool | Literal["text_only"] = False
    """`true` uses a redacted source's images and PDFs, which cannot be redacted. `text_only` drops
    the files, and `false` skips their cases."""
    sheet: str | None = None
    """A workbook's sheet. Default: the first that has the columns."""
    encoding: Annotated[str, AfterValidator(_check_encoding)] | None = None
    """The text encoding, if it is neither Unicode nor Windows-1252."""

    @property
    def columns(self) -> dict[str, tuple[str, ...]]:
        """The column names given, by key."""
        single = ("expected", "split", "group", "logged", "context", "created_at", "scenario")
        turns = ("history", "follow_ups")
        named = {key: (name,) for key in (*single, *turns) if (name := getattr(self, key))}
        several = ("input", "options", "tags", "metadata")
        return {key: names for key in several if (names := getattr(self, key))} | named

    def redacts(self, stated: Kind | None = None) -> bool:
        """`stated` is the kind that a record of a file gives itself."""
        kind = self.kind or (stated if self.path else None)
        return kind != "handwritten" if self.redact is None else self.redact

    @model_validator(mode="after")
    def _check_one_origin(self) -> Self:
        if (self.path is None) == (self.block is None):
            raise ValueError("give each source either a path or a block")
        return self


class SyntheticSpec(ModelSpec):
    code: Names = Field(min_length=1)
    """Files, folders or globs for the model to read: code, prompts and tool schemas."""
    data: Names = ()
    """The app's own records, such as a JSON database. New cases may use only their ids."""
    count: int = Field(20, ge=1, le=1000)
    """How many cases to write."""

    @property
    def recipe(self) -> str:
        """Names the stored cases of this model and these paths. Editing the code keeps them."""
        return f"synthetic-{fingerprint(self.model, self.code)}"


class LabelsSpec(ModelSpec):
    count: int = Field(200, ge=1)
    """The most cases to label."""
    min_agreement: float = Field(0.8, ge=0, le=1)
    """The share of known labels that the model must get right first."""

    @property
    def recipe(self) -> str:
        """Names this model's stored suggestions."""
        return f"labels-{fingerprint(self.model)}"

    @property
    def check_recipe(self) -> str:
        """Names what this model said of the cases whose labels are known."""
        return f"check-{fingerprint(self.model)}"


class ScenariosSpec(ModelSpec):
    count: int = Field(100, ge=1)
    """The most scenarios to write."""

    @property
    def recipe(self) -> str:
        """Names this model's stored scenarios."""
        return f"scenarios-{fingerprint(self.model)}"


class BuildSpec(Section):
    size: int | None = Field(None, ge=1)
    """The most cases to keep. Default: all."""
    near_duplicates: bool = True
    """If false, only identical inputs are merged, and similar ones may be in different splits."""
    redact_patterns: dict[str, Annotated[str, AfterValidator(_check_pattern)]] = {}
    """More regular expressions to redact, by placeholder name."""
    redact_names: str | None = Field(None, min_length=1)
    """A spaCy pipeline, such as en_core_web_sm, that finds people's names. Without one, only the
    names that a record's own fields give are redacted."""
    redact_except: tuple[PrivateKind, ...] = ()
    """Kinds of value to leave as they are, for a task whose answers depend on them."""
    synthetic: SyntheticSpec | None = None
    """A model writes cases for situations that the real ones miss."""
    suggest_labels: LabelsSpec | None = None
    """A model labels cases that have no expected answer."""
    draft_scenarios: ScenariosSpec | None = None
    """A model turns logged conversations into scenarios for the simulated user."""
