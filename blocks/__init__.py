"""What a team sets up in the Prefect UI: credentials, the store and sources."""

from evalclimb.blocks.access import AnthropicKey, EvalStore, OpenAIKey
from evalclimb.blocks.files import FileSource, S3Source
from evalclimb.blocks.source import Source
from evalclimb.blocks.sql import SqlSource
from evalclimb.stages.cases.watermark import Record, Watermark

__all__ = [
    "AnthropicKey",
    "EvalStore",
    "FileSource",
    "OpenAIKey",
    "Record",
    "S3Source",
    "Source",
    "SqlSource",
    "Watermark",
]
