"""The `climb` section."""

from evalclimb.spec.section import Section


class ClimbSpec(Section):
    min_gain: float = 0.1
