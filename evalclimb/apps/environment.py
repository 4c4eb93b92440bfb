"""The variables that a user's code sees."""

import os
import re

from evalclimb.errors import InputError
from evalclimb.project import Project

_ALWAYS = re.compile(r"PATH|LANG|LANGUAGE|LC_\w+|ANTHROPIC_\w+|SYSTEMROOT")
_REFERENCE = re.compile(r"\$\{(\w+)\}")


def expand(text: str, key: str) -> str:
    """Fills in each `${NAME}`."""
    return _REFERENCE.sub(lambda found: _variable(found[1], key), text)


def references(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def child_environment(project: Project) -> dict[str, str]:
    app, access = project.spec.app, project.access
    passed = {name: value for name, value in os.environ.items() if _ALWAYS.fullmatch(name)}
    if access.api_key:
        passed["ANTHROPIC_API_KEY"] = access.api_key.get_secret_value()
    if base_url := app.base_url or access.base_url:
        passed["ANTHROPIC_BASE_URL"] = base_url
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
