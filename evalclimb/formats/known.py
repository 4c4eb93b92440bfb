"""The formats, in the order in which they are tried: the most particular first."""

from evalclimb.formats.batches import BATCHES
from evalclimb.formats.chat_logs import ANTHROPIC_MESSAGES, OPENAI_CHAT
from evalclimb.formats.claude_code import CLAUDE_CODE
from evalclimb.formats.github import GITHUB
from evalclimb.formats.handwritten import HANDWRITTEN
from evalclimb.formats.inspect_ai import INSPECT
from evalclimb.formats.jira import JIRA
from evalclimb.formats.langfuse import LANGFUSE
from evalclimb.formats.langsmith import LANGSMITH
from evalclimb.formats.message_rows import MESSAGE_ROWS
from evalclimb.formats.promptfoo import PROMPTFOO
from evalclimb.formats.sharegpt import SHAREGPT
from evalclimb.formats.snowflake import SNOWFLAKE
from evalclimb.formats.table import TABLE
from evalclimb.formats.telemetry import OPENINFERENCE, OTEL_GENAI
from evalclimb.formats.zendesk import ZENDESK

FORMATS = (
    PROMPTFOO,
    CLAUDE_CODE,
    SNOWFLAKE,
    OPENINFERENCE,
    OTEL_GENAI,
    LANGSMITH,
    LANGFUSE,
    BATCHES,
    SHAREGPT,
    ANTHROPIC_MESSAGES,
    OPENAI_CHAT,
    MESSAGE_ROWS,
    ZENDESK,
    JIRA,
    GITHUB,
    INSPECT,
    HANDWRITTEN,
    TABLE,
)
