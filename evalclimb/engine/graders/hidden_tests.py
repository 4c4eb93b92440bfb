"""Runs tests that the app never saw, in a rebuilt copy of the repository that it left."""

import ast
import asyncio
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from pathspec import GitIgnoreSpec

from evalclimb.engine.apps.app import Assignment, CodeTimeoutError, CrashError
from evalclimb.engine.apps.end_state import EndState
from evalclimb.engine.apps.metered import MeteredCode
from evalclimb.engine.apps.process import ExitError
from evalclimb.engine.apps.user_code import Session, UserCode
from evalclimb.engine.apps.workdir import (
    RepoFile,
    Tree,
    changed_tree,
    copied_tree,
    enter_repository,
    given_tree,
    overlaid,
    stored_tree,
)
from evalclimb.engine.context.run_context import RunContext
from evalclimb.engine.graders.grader import GraderResult, Grading, UngradableError
from evalclimb.engine.graders.text import found_in
from evalclimb.engine.models.meter import Meter
from evalclimb.engine.models.session import Models
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.conversation import Output
from evalclimb.ground.base.variant import Variant
from evalclimb.ground.spec.graders import HiddenTestsSpec

_SHOWN_CHARS = 2000
_FAIL_AT_END = "if __import__('sys').exc_info()[0] is not SystemExit: raise RuntimeError"
_NO_LANGUAGE = b">>> )(\n"


async def enter_what_was_left(
    context: RunContext,
    session: Session,
    case: Case,
    given: Assignment,
    end_state: EndState,
    own_files: Iterable[str],
    broken: bool = False,
) -> None:
    """Rebuilds a trial's repository, with the case's hidden tests and the grader's own files."""
    stored = context.store.case_files

    def trees() -> tuple[Tree, Tree]:
        start = stored_tree(stored, case.workdir) | given_tree(given.fixtures)
        own = copied_tree(session.folder.start, own_files)
        return start, own | stored_tree(stored, case.hidden_tests)

    start, tests = await asyncio.to_thread(trees)
    laid = _broken(tests) if broken else tests
    await enter_repository(session, start, overlaid(changed_tree(start, end_state), laid))


def _broken(tests: Tree) -> Tree:
    """Returns tests that cannot pass.

    Those in Python fail only at their end, so that code which exits with 0 midway is found out.
    """
    modules = {name: module for name, file in tests.items() if (module := _parsed(name, file))}
    with_tests = {name: module for name, module in modules.items() if _test_functions(module)}
    if with_tests:
        for module in with_tests.values():
            for function in _test_functions(module):
                function.body = [ast.Try(function.body, [], [], ast.parse(_FAIL_AT_END).body)]
        contents = {name: ast.unparse(module).encode() for name, module in with_tests.items()}
    else:
        contents = dict.fromkeys(tests, _NO_LANGUAGE)
        contents |= {name: _failing_script(module).encode() for name, module in modules.items()}
    return tests | {name: RepoFile(it, tests[name].executable) for name, it in contents.items()}


def _parsed(name: str, file: RepoFile) -> ast.Module | None:
    if name.endswith(".py") and isinstance(file.content, bytes):
        with suppress(SyntaxError, ValueError):
            return ast.parse(file.content)
    return None


def _test_functions(module: ast.Module) -> list[ast.FunctionDef | ast.AsyncFunctionDef]:
    functions = (
        it for it in ast.walk(module) if isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    return [function for function in functions if function.name.startswith("test")]


def _failing_script(module: ast.Module) -> str:
    """A script that exits by itself would never reach its end, so only its imports run."""
    body = module.body
    if re.search(r"exit|quit\(|\.main\(", ast.unparse(module), re.IGNORECASE):
        body = [it for it in body if isinstance(it, ast.Import | ast.ImportFrom)]
    return "\n".join([*map(ast.unparse, body), "raise RuntimeError"])


class HiddenTests:
    def __init__(self, context: RunContext, models: Models, spec: HiddenTestsSpec) -> None:
        self._context, self._spec = context, spec
        code = UserCode(context, context.eval_file.root, [spec.command])
        # Its gateway lets no call through, and keeps the real key from the app's code.
        self._code = MeteredCode(context, models, "judge", code)
        self._protected = GitIgnoreSpec.from_lines(spec.protected)

    async def grade(self, case: Case, output: Output, grading: Grading) -> GraderResult:
        if not case.workdir:
            raise UngradableError("the case has no `workdir`. Limit this grader with `tags`")
        changes = {
            name: content
            for name, content in output.end_state.items()
            if not self._protected.match_file(name)
        }
        stored = self._context.store.case_files
        given = await Assignment.of(case, Variant(), Meter()).with_files(case, stored)
        run_tests = partial(self._failure, case, given, changes)
        if failure := await run_tests():
            return GraderResult(passed=False, reason=failure)
        # The app may have replaced the test runner, which no list of files can rule out.
        has_hidden = case.hidden_tests or self._spec.files
        if has_hidden and not await run_tests(broken=True):
            reason = (
                "The command passes even with the hidden tests broken, so it does not run them to "
                "their end."
            )
            return GraderResult(passed=False, reason=reason)
        return GraderResult(passed=True)

    async def _failure(
        self, case: Case, given: Assignment, changes: EndState, broken: bool = False
    ) -> str | None:
        """Returns why the tests failed, or None if they passed."""
        spec = self._spec
        async with self._code.session(None, {}, Meter()) as (session, _):
            await enter_what_was_left(
                self._context, session, case, given, changes, spec.files, broken
            )
            try:
                printed = (await session.run(spec.command)).decode(errors="replace")
            except ExitError as error:
                printed = f"{error.stdout.decode(errors='replace')}{error.stderr}"
                printed = printed.replace(f"{session.cwd}/", "").strip()[-_SHOWN_CHARS:]
                return f"The tests exited with code {error.code}.\n{printed}"
            except (CrashError, CodeTimeoutError) as error:  # the app's code is what ran
                return str(error)
        if spec.prints and not found_in(printed, spec.prints):
            return f"The tests ended without printing {spec.prints!r}."
        return None
