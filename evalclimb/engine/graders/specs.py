"""Which graders apply to a case, and what follows from the eval file alone."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path

from evalclimb.engine.apps.dependencies import dependencies
from evalclimb.engine.apps.environment import values_of
from evalclimb.engine.apps.programs import captured_values
from evalclimb.engine.context.constants import ConstantError, without_constants
from evalclimb.engine.context.snapshot import Snapshot
from evalclimb.engine.graders import pairwise, rubric
from evalclimb.engine.graders.judge import documents
from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import fingerprint
from evalclimb.ground.base.keys import settings_fingerprint
from evalclimb.ground.base.variant import split_constant
from evalclimb.ground.spec.evalfile import EvalFile
from evalclimb.ground.spec.graders import (
    BaseGraderSpec,
    CaseGraders,
    CaseRubricSpec,
    ChoiceSpec,
    CommandSpec,
    ExactSpec,
    Graders,
    JsonSchemaSpec,
    JudgeSpec,
    PairwiseSpec,
    PythonSpec,
    RubricSpec,
    WordF1Spec,
    metric_names,
)
from evalclimb.ground.spec.load import check_settings
from evalclimb.ground.spec.section import ModelSpec

GRADERS = "the graders"
"""The key of the graders' fingerprint in a run's harness."""
_NOT_FINGERPRINTED = {"base_url", "files", "end_state"}
GraderSpecs = dict[str, BaseGraderSpec]
"""Graders by the name of their metric."""


def eval_graders(graders: Graders) -> GraderSpecs:
    return dict(zip(metric_names(graders), graders, strict=True))


def case_graders(case: Case) -> GraderSpecs:
    """Returns the case's own graders. Their metrics are named `case:contains` and so on."""
    try:
        return _parse_case_graders(json.dumps(case.graders))
    except InputError as error:
        raise InputError(f"Case {case.id} of {case.source}{error}") from None


@lru_cache(maxsize=4096)
def _parse_case_graders(written: str) -> GraderSpecs:
    graders = check_settings({"graders": json.loads(written)}, CaseGraders, "").graders
    names = metric_names(graders)
    return {f"case:{name}": spec for name, spec in zip(names, graders, strict=True)}


def applies(spec: BaseGraderSpec, case: Case) -> bool:
    return not spec.tags or any(tag in case.tags for tag in spec.tags)


def judges(graders: Graders) -> list[JudgeSpec]:
    return [spec for spec in graders if isinstance(spec, JudgeSpec)]


def votes(spec: JudgeSpec) -> int:
    """Returns the votes asked for each output. A local model would only repeat its first."""
    return 1 if spec.is_local else spec.votes if isinstance(spec, RubricSpec) else 2


def require_graders(eval_file: EvalFile, cases: Iterable[Case]) -> None:
    """Refuses what could never be scored, before any call is paid for."""
    graders = eval_file.spec.graders
    for case in cases:
        own = case_graders(case).values() if case.graders else ()
        if not any(s.is_required and applies(s, case) for s in (*graders, *own)):
            raise InputError(
                f"{eval_file.path}: graders: no required grader applies to case {case.id}. Add "
                "one, such as `graders: [{type: exact}]`, or let `evalclimb draft` suggest some."
            )
        if not judges(graders) and any(isinstance(spec, CaseRubricSpec) for spec in own):
            raise InputError(
                f"{eval_file.path}: graders: case {case.id} has a rubric, and the eval has no "
                "judge to grade it. Add a grader of type rubric, with a `model`."
            )


def guardrails(graders: Graders) -> list[str]:
    return [name for name, spec in eval_graders(graders).items() if spec.guardrail]


def judge_calls_per_trial(graders: Graders) -> dict[ModelSpec, int]:
    """Returns the calls to each judge, leaving out third votes and the rubrics of single cases."""
    calls: Counter[ModelSpec] = Counter()
    for spec in judges(graders):
        if isinstance(spec, RubricSpec):
            calls[spec.model_spec] += votes(spec) * len(rubric.criteria_by_view(spec))
        else:
            calls[spec.model_spec] += 2
    return dict(calls)


def judge_warnings(eval_file: EvalFile) -> list[str]:
    model = eval_file.spec.app.model
    return [
        f"The judge `{name}` and the app are one model ({model}), and models favour their own "
        "answers. Choose another judge, or check this one against people."
        for name, spec in eval_graders(eval_file.spec.graders).items()
        if isinstance(spec, JudgeSpec) and spec.model == model
    ]


def panel_fingerprint(eval_file: EvalFile, snapshot: Snapshot) -> str:
    """Returns a hash of the graders' settings, files and prompts."""
    key = (GRADERS, fingerprint(*eval_file.spec.graders))  # a confirmation uses only some of them
    return snapshot.once(key, partial(_fingerprint, eval_file, snapshot))


def _source(eval_file: EvalFile, file: Path) -> bytes:
    """A grader may import the app, and stays the same when a climb's constants are applied."""
    targets = map(split_constant, eval_file.spec.app.editable)
    constants = [
        name
        for path, name in targets
        if name and (eval_file.root / path).resolve() == file.resolve()
    ]
    with suppress(ConstantError):  # that is reported where the app is read
        if constants:
            return without_constants(file.read_bytes(), constants).encode()
    return file.read_bytes().replace(b"\r\n", b"\n")


def _fingerprint(eval_file: EvalFile, snapshot: Snapshot) -> str:
    graders = eval_file.spec.graders
    settings = fingerprint(
        [
            (
                spec.model_dump(mode="json", exclude_defaults=True, exclude=_NOT_FINGERPRINTED),
                _sources(eval_file, snapshot, spec),
            )
            for spec in graders
        ]
    )
    own = [spec for spec in graders if isinstance(spec, PythonSpec | CommandSpec)]
    files = [dependencies(eval_file, spec.program, spec.files) for spec in own]
    helpers = [[(file.name, _digest(_source(eval_file, file))) for file in each] for each in files]
    code = b"".join(file.read_bytes() for each in files for file in each)
    given = values_of(eval_file.spec.app.env).items()
    named = {
        name: it for name, it in given if re.search(rb"\b%b\b" % re.escape(name.encode()), code)
    }
    captured = (captured_values(spec.program, eval_file.root) for spec in own)
    values = list(filter(None, [*captured, settings_fingerprint(named)]))
    return "+".join([settings, *(fingerprint(part) for part in (helpers, values) if part)])


def _sources(eval_file: EvalFile, snapshot: Snapshot, spec: BaseGraderSpec) -> list[str]:
    """Returns what decides a grader's results beside its settings.

    A built-in rule gets a new version whenever it would score a stored answer differently.
    """
    match spec:
        case ChoiceSpec() | WordF1Spec():
            return ["version 2"]
        case ExactSpec() if "punctuation" in spec.ignore:
            return ["version 2"]
        case RubricSpec():
            return [rubric.INSTRUCTIONS, *documents(snapshot, spec).values()]
        case PairwiseSpec():
            return [pairwise.INSTRUCTIONS, *documents(snapshot, spec).values()]
        case PythonSpec():
            return [snapshot.read_text(spec.python.rpartition(":")[0], "graders")]
        case JsonSchemaSpec(shape=str(file)):
            return [snapshot.read_text(file, "graders")]
        case CommandSpec():
            files = [eval_file.root / word for word in spec.command if not word.startswith("/")]
            # Unlike Path.is_file, this takes an argument that is too long to be a file name.
            files = list(filter(os.path.isfile, files))
            return [_digest(file.read_bytes()) for file in files]
    return []


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()
