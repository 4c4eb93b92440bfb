"""Fingerprints everything that a climb may not edit, so that a resumed run mixes nothing."""

import hashlib
import os

from evalclimb.apps.choose import app_code
from evalclimb.frozen import fingerprint
from evalclimb.graders.roster import panel_fingerprint
from evalclimb.project import Project

CASES, GRADERS = "the cases", "the graders"
_CODE_SUFFIXES = {".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".java", ".php", ".pl"}
# These decide whether a trial finishes, not what it answers.
_FREE_SETTINGS = {"timeout_s", "max_call_usd", "headers", "base_url", "isolation"}


def harness_of(project: Project, case_set: str) -> dict[str, str]:
    """Keys are the words in which a change is reported."""
    spec = project.spec
    settings = spec.app.model_dump(mode="json", exclude=_FREE_SETTINGS, exclude_defaults=True)
    return {
        CASES: case_set,
        GRADERS: panel_fingerprint(project),
        "repeats": str(spec.repeats),
        "seed": str(spec.seed),
        "climb.objective": spec.climb.objective,
        **{f"app.{key}": fingerprint(value) for key, value in settings.items()},
        **_code(project),
        **{name: fingerprint(text) for name, text in project.baseline().files.items()},
    }


def changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return [key for key in before | after if before.get(key) != after.get(key)]


def _code(project: Project) -> dict[str, str]:
    code, proposer = app_code(project), project.spec.climb.proposer
    if code is None:
        return {}
    names = {os.path.relpath(path, code.layout.start): path for path in code.layout.copied}
    # A proposer is no part of the harness, and mending one should not block a resume.
    free = proposer.python.rpartition(":")[0] if proposer and proposer.python else None
    return {
        name: hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for name, path in names.items()
        if path.is_file()
        and (name in code.named or (path.suffix in _CODE_SUFFIXES and name != free))
    }
