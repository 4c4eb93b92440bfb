"""The `graders` and `review` sections."""

from typing import Literal

from evalclimb.spec.section import Section


class GraderSpec(Section):
    type: Literal["exact"]


class ReviewSpec(Section):
    required: int = 0
