"""The `graders` section, and the graders that a case may add."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from typing import Annotated, Literal, Self

import regex
from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from evalclimb.ground.spec.app import PythonFunction
from evalclimb.ground.spec.section import Abbreviable, FreeJson, ModelSpec, OneOrMore, Section

MOST_CRITERIA = 20
_RANGE = r"\b[01]\s*(?:\([^)]*\)\s*)?(?:-|\u2013|to|and)\s*\d+"
_NUMERIC_SCALE = re.compile(
    rf"""
    \b(?:on|using|use)\ an?\ (?:\S+\ )?scale\b | {_RANGE}\ scale\b | \blikert\b
    | (?:^|[.:;?!,]\s+|\b(?:please|and|then)\ )(?:rate|score|grade|rank)\b[^.]*?
      (?:{_RANGE} | \bout\ of\ \d | /\s*\d)
    | ^(?:give|assign|output|return|provide)\ (?:\w+\ ){{1,4}}(?:score|rating|grade)\b
    # "The reply lists 1 to 5 steps." is a statement. "Clarity, from 1 to 5" is not.
    | ^(?!(?:the|it|does|is|are|every|each)\b).*{_RANGE}(?:\ stars)?\W*$
    """,
    re.IGNORECASE | re.VERBOSE,
)


def _check_yes_or_no(text: str) -> str:
    """Refuses a criterion that asks a judge for a number."""
    if _NUMERIC_SCALE.search(text.strip()):
        raise ValueError(
            "it asks for a numeric scale, on which judges drift and disagree. Write what a top "
            'score means as yes/no criteria, such as "The reply gives the refund deadline."'
        )
    return text


def _check_pattern(pattern: str) -> str:
    try:
        regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"it is not a regular expression ({error})") from None
    return pattern


Seen = Literal["answer", "reference", "transcript", "context", "diff"]
Text = Annotated[str, Field(min_length=1)]
Texts = Annotated[tuple[Text, ...], OneOrMore]
Pattern = Annotated[Text, AfterValidator(_check_pattern)]
YesOrNo = Annotated[Text, AfterValidator(_check_yes_or_no)]
Sees = Annotated[tuple[Seen, ...], Field(min_length=1), OneOrMore]


class BaseGraderSpec(Section):
    type: str
    name: Text | None = None
    """The name of its metric. Default: its type."""
    required: bool | None = None
    """Whether it counts towards the score. Default: true, unless it is a guardrail."""
    guardrail: bool = False
    """A climb keeps no patch that lowers this metric."""
    tags: Texts = ()
    """Grade only the cases that have one of these tags."""

    @property
    def is_required(self) -> bool:
        return not self.guardrail if self.required is None else self.required


class ProgrammaticSpec(BaseGraderSpec):
    """A built-in grader that calls no model, and so costs nothing."""


class CheckSpec(ProgrammaticSpec):
    """A programmatic grader that says yes or no."""

    negate: bool = False
    """Swap pass and fail. Not for judges, F1 scores, `tests` or your own graders."""


class ExactSpec(CheckSpec):
    """Passes if the answer equals the expected one."""

    type: Literal["exact"]
    value: Texts = ()
    """Accepted answers. Default: the case's."""
    case_sensitive: bool = False
    """Match letter case."""
    ignore: tuple[Literal["spacing", "punctuation", "articles"], ...] = ("spacing",)
    """Differences to ignore. Signs and points within numbers always count."""


class ContainsSpec(CheckSpec):
    """Passes if the answer contains some text."""

    type: Literal["contains"]
    value: Texts = ()
    """Texts to find. Default: any of the case's accepted answers."""
    match: Literal["all", "any"] | None = None
    """How many must be found. Default: `all`, or `any` with `negate`."""
    case_sensitive: bool = False
    """Match letter case."""
    whole_words: bool = False
    """Do not find `cat` in `category`."""


class RegexSpec(CheckSpec):
    """Passes if a regular expression matches anywhere in the answer."""

    type: Literal["regex"]
    pattern: Pattern
    """The regular expression."""
    case_sensitive: bool = True
    """Match letter case."""
    timeout_s: float = Field(0.25, gt=0, le=10)
    """A slower search leaves the trial unscored."""


class ChoiceSpec(CheckSpec):
    """Passes if the answer picks the right multiple-choice letter or letters, and no other."""

    type: Literal["choice"]
    value: Annotated[str, Field(pattern="^[A-Za-z]$")] | None = None
    """The right letter. Default: the case's."""


class WordF1Spec(ProgrammaticSpec):
    """Scores the words shared with the expected answer (F1), ignoring case, punctuation and
    articles."""

    type: Literal["word_f1"]
    value: Texts = ()
    """Accepted answers. Default: the case's."""


class NumberSpec(CheckSpec):
    """Passes if the answer gives the right number."""

    type: Literal["number"]
    value: Decimal | None = None
    """The right number. Default: the case's."""
    tolerance: Decimal = Field(Decimal(0), ge=0)
    """The largest difference that passes."""
    relative_tolerance: Decimal = Field(Decimal(0), ge=0)
    """The same, as a fraction. The larger applies."""
    pick: Literal["last", "first"] = "last"
    """Which number to take if none is marked as the answer."""
    decimal_mark: Literal[".", ","] = "."
    """How decimals are written."""


class JsonSchemaSpec(CheckSpec):
    """Passes if the answer is JSON that fits a schema."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    type: Literal["json_schema"]
    shape: FreeJson = Field(None, alias="schema")
    """The schema, or its file. Default: any JSON passes."""
    embedded: bool = False
    """Allow text around the JSON."""


class JsonFieldsSpec(CheckSpec):
    """Passes if the answer's JSON fields equal the expected ones."""

    type: Literal["json_fields"]
    fields: Texts | dict[str, FreeJson] = ()
    """Dotted paths to compare, or a mapping of paths to values. Default: all expected fields."""
    case_sensitive: bool = False
    """Match letter case."""
    embedded: bool = False
    """Allow text around the JSON."""


class JsonF1Spec(ProgrammaticSpec):
    """Scores the JSON fields shared with the expected answer (F1). List items count singly and in
    any order, and empty values not at all."""

    type: Literal["json_f1"]
    fields: Texts = ()
    """Dotted paths to compare. Default: all."""
    case_sensitive: bool = False
    """Match letter case."""
    embedded: bool = False
    """Allow text around the JSON."""


class CallSpec(Abbreviable):
    """A tool's name alone also works."""

    main_key = "name"

    name: Text
    """The tool."""
    arguments: dict[str, FreeJson] = {}
    """Arguments that the call must have, among any others."""
    pattern: Pattern | None = None
    """A regular expression to find in the arguments, as compact JSON."""


class ToolCallsSpec(CheckSpec):
    """Passes if the app called the right tools."""

    type: Literal["tool_calls"]
    called: Annotated[tuple[CallSpec, ...], OneOrMore] = ()
    """Calls that must be made, each as often as it is listed."""
    not_called: Annotated[tuple[CallSpec, ...], OneOrMore] = ()
    """Calls that must not be made. `*` is any tool."""
    at_most: int = Field(0, ge=0)
    """How often each call under `not_called` is tolerated."""
    ordered: bool | Literal["first"] = False
    """`true` requires the order of `called`. `first` requires it only of each tool's first call."""

    @model_validator(mode="after")
    def _check_some(self) -> Self:
        if not self.called and not self.not_called:
            raise ValueError("list tools under `called` or `not_called`")
        return self


class FileSpec(CheckSpec):
    """Passes if the app created or changed a file."""

    type: Literal["file"]
    path: Text
    """The file's name in the trial's folder, or a glob."""
    pattern: Pattern | None = None
    """A regular expression that the file must contain."""


class SkillUsedSpec(CheckSpec):
    """Passes if the agent loaded a skill. It counts towards the score only with `negate` or
    `required`."""

    type: Literal["skill_used"]
    skill: Texts = ()
    """One or more skill names. Default: the skills in `app.files`."""

    @property
    def is_required(self) -> bool:
        """An agent with no skill could never pass, so by default this is outside the score."""
        return super().is_required and (self.negate or bool(self.required))


class CustomSpec(BaseGraderSpec):
    """A grader of the user's own."""

    files: Texts = ()
    """Files or folders that it needs, and that its code does not name."""
    end_state: bool = False
    """Set this if it grades side effects, so that `validate` does not test it on bare answers."""


class PythonSpec(CustomSpec):
    """Your own function."""

    type: Literal["python"]
    python: PythonFunction
    """Its name, as `file.py:function`."""

    @property
    def program(self) -> str:
        return self.python


class CommandSpec(CustomSpec):
    """Your own program."""

    type: Literal["command"]
    command: tuple[str, ...] = Field(min_length=1)
    """The program and its arguments."""

    @property
    def program(self) -> tuple[str, ...]:
        return self.command


class HiddenTestsSpec(CommandSpec):
    """Runs tests in the repository that the app left, and passes on exit code 0."""

    type: Literal["tests"]  # type: ignore[assignment]
    command: tuple[str, ...] = Field(min_length=1)
    """The test runner and its arguments."""
    protected: Texts = (
        *("tests/", "test/", "test_*", "*_test.*", "*.test.*", "conftest.py", "*pytest.ini"),
        *("*pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini", "*customize.py"),
        *("package.json", "*.config.*", "Makefile"),
    )
    """Files whose changes are undone first, as `.gitignore` patterns."""
    prints: Pattern | None = None
    """A regular expression that the output must contain, in case the code exits early with 0.
    Hidden tests in Python do not need it."""


class Criterion(Abbreviable):
    """The text alone also works."""

    main_key = "text"

    text: YesOrNo
    """A yes/no statement that is true of a good answer."""
    name: Text | None = None
    """A short name, under which people's labels are kept. Default: the text."""
    sees: Sees | None = None
    """Overrides the rubric's `sees`."""
    weight: float | None = Field(None, gt=0)
    """If any criterion has one, the rubric scores the weighted share that is met. The others weigh
    1."""

    @property
    def label(self) -> str:
        return self.name or self.text


class CaseRubricSpec(BaseGraderSpec):
    """A case's rubric names no model: the eval's first judge grades it."""

    type: Literal["rubric"]
    criteria: Annotated[
        tuple[Criterion, ...], Field(min_length=1, max_length=MOST_CRITERIA), OneOrMore
    ]
    """A list of up to 20 criteria."""
    sees: Sees = ("answer",)
    """What the judge sees besides the input. `reference` is the expected answer, and `context` the
    retrieved passages."""

    @property
    def is_weighted(self) -> bool:
        return any(criterion.weight for criterion in self.criteria)

    @field_validator("criteria")
    @classmethod
    def _check_distinct(cls, criteria: tuple[Criterion, ...]) -> tuple[Criterion, ...]:
        if twice := _repeated([criterion.label for criterion in criteria]):
            raise ValueError(f"the criterion {twice!r} is there twice; remove or rename one")
        return criteria


class JudgeSpec(ModelSpec):
    documents: Texts = ()
    """Files that the judge reads, such as a policy. A climb may not edit them."""

    @property
    def model_spec(self) -> ModelSpec:
        return ModelSpec(**{name: getattr(self, name) for name in ModelSpec.model_fields})


class RubricSpec(CaseRubricSpec, JudgeSpec):
    """A model checks yes/no criteria. Passes if all are met."""

    votes: int = Field(2, ge=1, le=2)
    """Verdicts per answer. A third breaks a tie."""


class PairwiseSpec(BaseGraderSpec, JudgeSpec):
    """A model compares the answer with another one."""

    type: Literal["pairwise"]
    question: YesOrNo = "Which reply serves the user better?"
    """What the judge is asked."""
    against: Literal["baseline", "logged", "expected"] = "baseline"
    """The other answer. `baseline` is the app's answer when this grader first ran."""
    ties: Literal["pass", "fail"] = "pass"
    """`pass` measures "at least as good", and `fail` measures wins."""


_Programmatic = (
    ExactSpec
    | ContainsSpec
    | RegexSpec
    | ChoiceSpec
    | WordF1Spec
    | NumberSpec
    | JsonSchemaSpec
    | JsonFieldsSpec
    | JsonF1Spec
    | ToolCallsSpec
    | FileSpec
    | SkillUsedSpec
)
GraderSpec = Annotated[
    _Programmatic | PythonSpec | CommandSpec | HiddenTestsSpec | RubricSpec | PairwiseSpec,
    Field(discriminator="type"),
]
# A case is data, so it can name no code to run and no host to call.
CaseGraderSpec = Annotated[_Programmatic | CaseRubricSpec, Field(discriminator="type")]


class CaseGraders(Section):
    graders: tuple[CaseGraderSpec, ...]


def metric_names(graders: Sequence[BaseGraderSpec]) -> list[str]:
    """Unnamed graders of one type are `contains`, `contains_2` and so on."""
    names: list[str] = []
    taken = {grader.name for grader in graders}
    for grader in graders:
        name, number = grader.name or grader.type, 1
        while not grader.name and name in taken:
            number += 1
            name = f"{grader.type}_{number}"
        taken.add(name)
        names.append(name)
    return names


def _repeated(names: list[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def _check_graders(graders: tuple[GraderSpec, ...]) -> tuple[GraderSpec, ...]:
    if twice := _repeated(metric_names(graders)):
        raise ValueError(f"two graders are named {twice!r}; rename one")
    return graders


Graders = Annotated[tuple[GraderSpec, ...], AfterValidator(_check_graders)]


def needs_expected(spec: BaseGraderSpec) -> bool:
    """Says whether this grader can give no verdict on a case that has no expected answer."""
    match spec:
        case ExactSpec() | ContainsSpec() | ChoiceSpec() | WordF1Spec() | NumberSpec():
            return spec.value in (None, ())
        case JsonFieldsSpec():
            return not (spec.fields and isinstance(spec.fields, dict))
        case CaseRubricSpec():
            return any("reference" in (item.sees or spec.sees) for item in spec.criteria)
        case PairwiseSpec():
            return spec.against == "expected"
    return isinstance(spec, JsonF1Spec)


def gradable_without_answer(graders: Sequence[BaseGraderSpec], tags: Sequence[str]) -> bool:
    """Says whether a case with these tags and no expected answer can still get a score."""
    return not any(
        spec.is_required and needs_expected(spec) and (not spec.tags or set(spec.tags) & set(tags))
        for spec in graders
    )
