"""The sections for running as a team's service."""

from typing import Literal
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError
from pydantic import Field, field_validator

from evalclimb.ground.base.frozen import now
from evalclimb.ground.spec.section import Section

NightFinding = Literal["regression", "judge_drift", "inconclusive", "case_mix", "steady"]


class BlockName(Section):
    block: str = Field(pattern=r"^([a-z0-9-]+/)?[a-z0-9-]+$")
    """The name of a Prefect block, or `type/name` as the UI shows it."""


class NightlySpec(Section):
    cron: str | None = None
    """The schedule for `serve` and `deploy`, such as `"0 3 * * *"`."""
    timezone: str = "UTC"
    """The schedule's time zone, such as Europe/Berlin."""
    baseline: str = Field("baseline", min_length=1)
    """The name of the pinned run to compare with."""
    sample: int = Field(500, ge=1)
    """With `app.logged`, the most new production answers to grade per night."""
    notify: tuple[BlockName, ...] = ()
    """A list of Prefect notification blocks, each as `{block: NAME}`."""
    notify_on: tuple[NightFinding, ...] = ("regression", "judge_drift", "inconclusive", "case_mix")
    """The findings that send a notification."""

    @field_validator("cron")
    @classmethod
    def _check_cron(cls, cron: str | None) -> str | None:
        if cron is None:
            return None
        remedy = 'write minute, hour, day, month and weekday, such as "0 3 * * *"'
        if len(cron.split()) != 5:
            raise ValueError(remedy)
        try:
            CronSim(cron, now())
        except CronSimError as error:
            raise ValueError(f"{str(error).lower()}; {remedy}") from None
        return cron

    @field_validator("timezone")
    @classmethod
    def _check_timezone(cls, timezone: str) -> str:
        try:
            ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ValueError("use an IANA name, such as Europe/Berlin or UTC") from None
        return timezone


class DaskSpec(Section):
    address: str = Field(min_length=1)
    """The scheduler, such as `tcp://scheduler:8786`."""
