"""The sections for running as a team's service."""

from evalclimb.spec.section import Section


class BlockName(Section):
    block: str
    """The name of a Prefect block."""


class NightlySpec(Section):
    cron: str


class DaskSpec(Section):
    address: str
