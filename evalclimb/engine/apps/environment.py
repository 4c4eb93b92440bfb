"""The variables that a user's code sees."""

import os
import re
from collections.abc import Sequence

from evalclimb.engine.context.credentials import Credentials
from evalclimb.engine.models.providers import sdk_variables
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.spec.app import AppSpec

CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)
_ALWAYS = re.compile(
    r"PATH|LANG|LANGUAGE|LC_\w+|ANTHROPIC_\w+|SYSTEMROOT"
    r"|(?i:(https?|all|no)_proxy)|NODE_USE_(ENV_PROXY|SYSTEM_CA)"
)
_REFERENCE = re.compile(r"\$\{(\w+)\}")


def expand(text: str, key: str) -> str:
    """Fills in each `${NAME}`."""
    return _REFERENCE.sub(lambda found: _variable(found[1], key), text)


def references(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def child_environment(app: AppSpec, credentials: Sequence[Credentials]) -> dict[str, str]:
    passed = {name: value for name, value in os.environ.items() if _ALWAYS.fullmatch(name)}
    # The code starts in another folder, where a relative path would lead nowhere.
    passed |= {it: os.path.realpath(os.environ[it]) for it in CERTIFICATES if os.environ.get(it)}
    passed |= sdk_variables(app, credentials)
    if isinstance(app.env, dict):
        return passed | {
            name: expand(value.get_secret_value(), f"app.env.{name}")
            for name, value in app.env.items()
        }
    return passed | {name: _variable(name, "app.env") for name in app.env}


def _variable(name: str, key: str) -> str:
    if name not in os.environ:
        raise InputError(f"{key}: the variable {name} is not set. Set it, or remove it there.")
    return os.environ[name]
