"""Shows results in the Prefect UI. Failing to do so changes no score and no decision."""

import logging
import re

from prefect.artifacts import acreate_markdown_artifact

log = logging.getLogger("evalclimb")


async def publish(key: str, markdown: str) -> None:
    try:
        await acreate_markdown_artifact(markdown, key=re.sub("[^a-z0-9]+", "-", key.lower()))
    except Exception as error:
        log.warning("Could not publish %r to Prefect: %s", key, error)


def fenced(text: str, language: str = "") -> str:
    """A code block that nothing in `text` can close, so that users' text stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"
