"""All of an eval's graders, at work on one output."""

import json

from evalclimb.cases.case import Case
from evalclimb.conversation import Output
from evalclimb.errors import InputError
from evalclimb.graders.app_outputs import frozen
from evalclimb.graders.check import build_check
from evalclimb.graders.custom import CustomGrader
from evalclimb.graders.grader import Grader, UngradableError
from evalclimb.graders.judge import Judge
from evalclimb.graders.pairwise import Pairwise
from evalclimb.graders.roster import (
    Roster,
    applies,
    case_roster,
    eval_roster,
    judges,
    require_graders,
    votes,
)
from evalclimb.graders.rubric import Rubric
from evalclimb.graders.spare import Spare, SpareFirst, keeping_replies
from evalclimb.models.session import Models
from evalclimb.project import Project
from evalclimb.spec.graders import (
    BaseGraderSpec,
    CaseRubricSpec,
    CheckSpec,
    CommandSpec,
    JsonSchemaSpec,
    JudgeSpec,
    PairwiseSpec,
    PythonSpec,
)
from evalclimb.trials.trial import Verdict


class Panel:
    """`spare` holds the finished votes of an interrupted grade: hand it to the retry's panel."""

    def __init__(self, project: Project, models: Models, spare: Spare | None = None) -> None:
        self._project = project
        self._models = models
        self._spare = {} if spare is None else spare
        self._roster = eval_roster(project)
        self._graders = {name: self._build(name, spec) for name, spec in self._roster.items()}

    def roster(self, case: Case) -> Roster:
        graders = self._roster | case_roster(case) if case.graders else self._roster
        return {name: spec for name, spec in graders.items() if applies(spec, case)}

    async def grade(
        self, case: Case, output: Output, roster: Roster | None = None
    ) -> list[Verdict]:
        """One verdict for each grader that applies, or for each of `roster`.

        Errors that a retry may cure, or that must stop the run, are raised.
        """
        if roster is None:
            roster = self.roster(case)
            if not roster:
                require_graders(self._project, [case])
        with keeping_replies(self._spare):
            return [await self._verdict(name, spec, case, output) for name, spec in roster.items()]

    async def _verdict(
        self, name: str, spec: BaseGraderSpec, case: Case, output: Output
    ) -> Verdict:
        try:
            if case.expects_refusal and output.refused:
                verdict = Verdict(passed=True, reason="refused, as the case expects")
            elif spec is self._roster.get(name):
                verdict = await self._graders[name].grade(case, output)
            else:
                verdict = await self._build(name, spec, case).grade(case, output)
        except UngradableError as error:
            verdict = Verdict(passed=None, reason=str(error))
        return verdict.model_copy(update={"grader": name, "required": spec.is_required})

    def _build(self, name: str, spec: BaseGraderSpec, case: Case | None = None) -> Grader:
        project = self._project
        place = f"Case {case.id}: {name}" if case else f"{project.path}: graders: {name}"
        match spec:
            case JsonSchemaSpec(shape=str(file)) if name in self._roster:
                return build_check(spec.model_copy(update={"shape": self._schema(file)}), place)
            case CheckSpec():
                return build_check(spec, place)
            case PythonSpec():
                return CustomGrader(project, python=spec.python)
            case CommandSpec():
                return CustomGrader(project, command=spec.command)
            case PairwiseSpec():
                rivals = frozen(project.store, name) if spec.against == "baseline" else {}
                return Pairwise(spec, self._judge(spec), rivals)
        assert isinstance(spec, CaseRubricSpec)
        if case and not judges(project):
            require_graders(project, [case])
        judge = spec if isinstance(spec, JudgeSpec) else judges(project)[0]
        return Rubric(spec, self._judge(judge), votes(judge))

    def _judge(self, spec: JudgeSpec) -> Judge:
        model = spec.model_spec
        return Judge(model, SpareFirst(model, self._models.get(model, "judge"), self._spare))

    def _schema(self, file: str) -> object:
        try:
            return json.loads(self._project.read_text(file, "graders"))
        except json.JSONDecodeError as error:
            raise InputError(f"{self._project.root / file}: not valid JSON: {error}.") from None
