"""The `validation` and `review` sections: what holds graders and cases to account."""

from typing import Self

from pydantic import Field, model_validator

from evalclimb.ground.spec.section import Names, Section


class RecordedVerdicts(Section):
    """Verdicts that a judge gave elsewhere. They are reported, and decide nothing."""

    verdict: str
    """The column of verdicts."""
    swapped: str | None = None
    """For pairs: the verdicts with the order swapped, in the original numbering."""
    path: str | None = None
    """Their file. Default: the labels' file."""
    join: Names = ()
    """The columns that identify an output in both files."""

    @model_validator(mode="after")
    def _check_join(self) -> Self:
        if self.path and not self.join:
            raise ValueError("with a `path`, name the columns that both files share under `join`")
        return self


class LabelFileSpec(Section):
    """Keys other than `path` and `criterion` name columns."""

    path: str
    """A table or JSON file, a folder or a glob."""
    input: str = "input"
    """The input, or a case's id."""
    answer: str = "answer"
    """The output that was labelled."""
    rival: str | None = None
    """For pairs: the second output. Labels are then 1, 2 or tie."""
    expected: str | None = None
    """The right answer."""
    context: str | None = None
    """The retrieved passages."""
    label: str = "label"
    """People's final verdict: yes/no, pass/fail, true/false or 1/0."""
    criterion: str | None = None
    """The criterion that the labels are for. Default: all graders together."""
    reviewers: Names = ()
    """Each person's verdict, to measure their agreement."""
    recorded: RecordedVerdicts | None = None
    """Another judge's verdicts, to report instead of grading. They decide nothing."""


class ValidationSpec(Section):
    cases: int = Field(6, ge=1, le=200)
    """Cases to test a judge or your own grader on. Other graders get up to 200."""
    labels: tuple[LabelFileSpec, ...] = ()
    """A list of files of outputs that people have labelled."""
    max_labels: int = Field(100, ge=1)
    """The most labelled outputs that a judge grades."""
    max_misses: float = Field(0, ge=0, le=1)
    """The share of known right or wrong answers that may be misgraded."""
    max_flips: float = Field(0.15, ge=0, le=1)
    """The share of outputs on which a judge may contradict itself."""
    min_kappa: float = Field(0.4, ge=-1, le=1)
    """The lowest acceptable agreement with people, as Cohen's kappa."""


class ReviewSpec(Section):
    required: int = Field(0, ge=0, le=10)
    """Reviewers who must agree on a case before it runs."""
    instructions: str = ""
    """Text shown to reviewers, such as what each label means."""
