"""Keeps keys out of the store and the logs."""

import base64
import json
import os
import re
from collections.abc import Sequence

from pydantic_core import to_json

from evalclimb.engine.apps.environment import child_environment, expand, references
from evalclimb.engine.context.credentials import Credentials
from evalclimb.engine.trials.trial import Trial
from evalclimb.ground.spec.app import AppSpec

HIDDEN = "[secret]"
SHORTEST_SECRET = 8  # a shorter value would also match ordinary text
_PROVIDER_VARIABLES = ("AWS_", "OPENAI_")
_SECRET_NAME = re.compile(r"key|token|secret|passw|auth|cookie|dsn", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")  # as a proxy's address may hold


def secrets_of(app: AppSpec, credentials: Sequence[Credentials]) -> list[str]:
    """Values that must not reach the store, even if an app or a server echoes them."""
    named = list(child_environment(app, credentials).items())
    named += [
        (name, os.environ[name]) for name in os.environ if name.startswith(_PROVIDER_VARIABLES)
    ]
    named += [(name, expand(f"${{{name}}}", "app.url")) for name in references(app.url or "")]
    found = {value for name, value in named if _SECRET_NAME.search(name)}
    found.update(block.api_key.get_secret_value() for block in credentials)
    found.update(password for _, value in named for password in _URL_PASSWORD.findall(value))
    for name, header in app.headers.items():
        if _SECRET_NAME.search(name):
            found.add(expand(header.get_secret_value(), f"app.headers.{name}").split(" ")[-1])
    return sorted((value for value in found if len(value) >= SHORTEST_SECRET), key=len)[::-1]


def hide(text: str, secrets: Sequence[str]) -> str:
    for secret in secrets:
        text = text.replace(secret, HIDDEN)
    return text


def without_secrets(trial: Trial, secrets: Sequence[str]) -> Trial:
    """An app may print its environment, and a server may echo a header."""
    if trial.end_state:
        files = {
            name: data and _hide_in_file(data, secrets) for name, data in trial.end_state.items()
        }
        trial = trial.model_copy(update={"end_state": files})
    text = trial.model_dump_json(include={"error", "answer", "transcript", "context"})
    hidden = hide(text, [to_json(secret).decode()[1:-1] for secret in secrets])
    return trial if hidden == text else Trial(**dict(trial) | json.loads(hidden))


def _hide_in_file(encoded: str, secrets: Sequence[str]) -> str:
    content = base64.b64decode(encoded)
    for secret in map(str.encode, secrets):
        content = content.replace(secret, b"*" * len(secret))  # a database file keeps its offsets
    return base64.b64encode(content).decode()
