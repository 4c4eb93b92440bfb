"""The harness: everything that a climb may not edit, kept and fingerprinted as a run begins."""

import os
from collections.abc import Iterator
from functools import partial
from os.path import normpath, relpath
from pathlib import Path

from evalclimb.engine.apps.answer_files import holds_cases, named_answers, source_files
from evalclimb.engine.apps.choose import app_code
from evalclimb.engine.apps.dependencies import dependencies
from evalclimb.engine.apps.env_files import env_files
from evalclimb.engine.apps.environment import expand, values_of
from evalclimb.engine.apps.layout import file_hash, graders_files
from evalclimb.engine.apps.programs import (
    CODE_SUFFIXES,
    app_programs,
    captured_values,
    claude_program,
    files_of,
    grader_programs,
)
from evalclimb.engine.apps.simulated_user import instructions_for
from evalclimb.engine.apps.user_code import UserCode
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.context.snapshot import Snapshot
from evalclimb.engine.graders.specs import GRADERS, panel_fingerprint
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import NOT_RECORDED, fingerprint
from evalclimb.ground.base.keys import settings_fingerprint, without_secrets
from evalclimb.ground.spec.app import AppSpec

CASES = "the cases"
# These decide whether a trial finishes, not what it answers.
_FREE_SETTINGS = {
    "timeout_s",
    "max_call_usd",
    "gateway",
    "headers",
    "base_url",
    "isolation",
    "user",
}


def with_code_kept(context: RunContext) -> RunContext:
    """Returns the context for one run, which goes on with today's code if the user edits it."""
    kept = context.with_snapshot(context.snapshot.renewed())
    _refuse_answers_in_folders(kept)
    programs = grader_programs(kept.spec.graders)
    graders = [UserCode(kept, kept.eval_file.root, [program]) for program in programs]
    for code in filter(None, (app_code(kept), _user_code(kept), *graders)):
        code.keep()
    return kept


def _refuse_answers_in_folders(context: RunContext) -> None:
    """An editable folder's text reaches the app and the proposer, past any sandbox."""
    eval_file, targets = context.eval_file, context.targets
    if not targets.folders:
        return
    graders = (files_of(it, eval_file.root)[:1] for it in grader_programs(context.spec.graders))
    used = {file for own in graders for file in dependencies(eval_file, ["", *own])}
    # Code that a grader shares with the app is the app's.
    withheld = {file for file in used if file.suffix not in CODE_SUFFIXES}
    withheld |= graders_files(eval_file)
    answers = named_answers(
        context, [context.snapshot.app_root / it.prefix for it in targets.folders]
    )
    for name in (name for folder in targets.folders for name in folder.files):
        path = Path(normpath(context.snapshot.app_root / name))
        if path in withheld or any(map(path.is_relative_to, answers)) or holds_cases(context, path):
            raise InputError(
                f"{eval_file.path}: app.files: {name} holds held-out or sealed cases, or is used "
                "by a grader. List it in .evalclimbignore to keep it from the app's editable "
                "files, or name the file itself under app.files to allow it."
            )


def harness_of(context: RunContext, case_set: str) -> dict[str, str]:
    """Returns a fingerprint of each part, under the words in which a change to it is reported."""
    spec = context.spec
    settings = spec.app.model_dump(mode="json", exclude=_FREE_SETTINGS, exclude_defaults=True)
    return {
        CASES: case_set,
        GRADERS: panel_fingerprint(context.eval_file, context.snapshot),
        "repeats": str(spec.repeats),
        "seed": str(spec.seed),
        "climb.objective": spec.climb.objective,
        **{f"app.{key}": fingerprint(value) for key, value in settings.items()},
        **_simulated_user(context.spec.app, context.snapshot),
        **_code(context),
        # Its size tells one version from another, and is quicker to learn.
        **({"Claude Code": str(Path(claude_program()).stat().st_size)} if spec.app.agent else {}),
        **{f"the values in {place}": digest for place, digest in _values(context) if digest},
        # A file with an editable constant counts without it, in place of the hash of all its code.
        **{name: fingerprint(code) for name, code in context.targets.fixed_code().items()},
        **{name: fingerprint(text) for name, text in context.targets.texts.items()},
    }


def conditions_of(context: RunContext) -> str:
    """Returns a fingerprint of what else decides how a trial ends and what it costs."""
    app = context.spec.app
    addresses = [app.base_url, *map(os.environ.get, ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL"))]
    shown = [without_secrets("url", address or "") for address in addresses]
    return fingerprint(context.spec.prices, shown, app.timeout_s, app.gateway, app.isolation)


def changes(before: dict[str, str], after: dict[str, str]) -> list[str]:
    """Names the parts that differ."""
    unknown = tuple(key for key, value in before.items() if value == NOT_RECORDED)
    changed = (key for key in before | after if before.get(key) != after.get(key))
    return [key for key in changed if not key.startswith(unknown)]


def _simulated_user(app: AppSpec, snapshot: Snapshot) -> dict[str, str]:
    if not (user := app.user):
        return {}
    settings = user.model_dump(mode="json", exclude=_FREE_SETTINGS, exclude_defaults=True)
    return {"app.user": fingerprint(settings, user.model and instructions_for(snapshot, user))}


def _user_code(context: RunContext) -> UserCode | None:
    user = context.spec.app.user
    return (
        UserCode(context, context.eval_file.root, [user.python]) if user and user.python else None
    )


def _code(context: RunContext) -> dict[str, str]:
    proposer = context.spec.climb.proposer
    # A proposer is no part of the harness, and fixing one should not block a resume.
    program = proposer and (proposer.python or proposer.command)
    free = {normpath(name) for name in files_of(program or (), context.eval_file.root)}
    return {
        name: digest
        for code in filter(None, (_user_code(context), app_code(context)))
        for name, digest in code.layout.fingerprints.items()
        if name not in free or name in code.named
    }


def _values(context: RunContext) -> Iterator[tuple[str, str | None]]:
    """Yields each place from which the app takes settings, with a fingerprint of what it holds."""
    app, root = context.spec.app, context.eval_file.root
    yield "app.env", settings_fingerprint(values_of(app.env))
    yield "app.headers", settings_fingerprint(values_of(app.headers))
    if app.url and app.url != expand(app.url):
        yield "app.url", settings_fingerprint({"url": expand(app.url)})
    programs = app_programs(app)
    if app.user and app.user.python:
        programs.append(app.user.python)
    for program in programs:
        if isinstance(program, str):
            yield program, captured_values(program, root)
    if not (code := app_code(context)):
        return
    start = code.layout.start  # at a git ref, the eval's folder in that checkout
    for file, variables in env_files(context).variables.items():
        if file.is_relative_to(code.layout.root):
            yield relpath(file, start), settings_fingerprint(variables)
    if not code.in_process:  # there, a file that the code names may be one that it writes
        sources = source_files(context.eval_file, root, code.layout.needed)
        named = {file for it in programs for file in dependencies(context.eval_file, it)}
        editable = set(map(normpath, context.targets.texts))
        here = {code.layout.path(relpath(file, root)) for file in named - sources}
        for file in sorted(here.intersection(code.layout.entries)):
            if file.suffix not in CODE_SUFFIXES and relpath(file, start) not in editable:
                digest = context.snapshot.once((file_hash, file), partial(file_hash, file))
                yield relpath(file, start), digest
