"""Words the next step for the interface that its reader is using."""

import shlex
from dataclasses import dataclass
from typing import Literal

from evalclimb.ground.base.errors import EvalclimbError
from evalclimb.ground.base.next_step import NextStep

_RESUMABLE = ("run", "climb", "noise", "validate", "regrade", "nightly", "side-by-side")
# The flags that a deployment's form has a switch for.
_SWITCHES = {
    **dict.fromkeys(("run", "climb", "noise", "nightly"), ("--resume",)),
    "validate": ("--resume", "--accept-drift"),
    "confirm": ("--more", "--afresh"),
}


@dataclass(frozen=True)
class Reader:
    """Who a message is for."""

    interface: Literal["terminal", "python", "form", "page"]
    """`form` is a deployment in the Prefect UI. A `page`, such as a report, is read later."""
    command: str
    """The command that gave the result or the error."""
    eval_file: str = "EVAL"
    judge: str | None = None
    """The criterion, if the command was a climb of its judge."""

    def run(self, command: str, *arguments: str | None) -> str:
        """Returns the words that tell the reader to run a command."""
        given, judge = list(filter(None, arguments)), self.judge if command == "climb" else None
        flags = [word for word in given if word.startswith("--")]
        if self.interface == "form" and command in _SWITCHES and {*flags} <= {*_SWITCHES[command]}:
            fields = [f"`{flag[2:].replace('-', '_')}` on" for flag in flags]
            fields += [f"`climb` set to `{word}`" for word in given if word not in flags]
            fields += [f"`judge` set to `{judge}`"] if judge else []
            filled_in = f" with {' and '.join(fields)}" if fields else ""
            return f"start the `{command}` deployment{filled_in}"
        words = [
            "evalclimb",
            command,
            self.eval_file,
            *given,
            *(["--judge", judge] if judge else []),
        ]
        return f"run `{shlex.join(words)}`"

    def repeat(self, *options: str) -> str:
        """Returns the words that tell the reader to repeat their command with these switches on."""
        if self.command not in _RESUMABLE:  # these always go on where they stopped
            options = tuple(name for name in options if name != "resume")
        flags = [f"--{name.replace('_', '-')}" for name in options]
        if self.interface == "terminal":
            return f"add {' '.join(flags)}" if flags else "run the command again"
        if self.interface == "python":
            keywords = " and ".join(f"`{name}=True`" for name in options)
            return f"call it again with {keywords}" if keywords else "call it again"
        return self.run(self.command, *flags)


def explain(error: EvalclimbError, reader: Reader, summary: str = "") -> str:
    """Returns what went wrong, or a `summary` in its place, and what to do next."""
    next_step = advice(error.next_step, reader, error.details.get("run"))
    return "\n".join(filter(None, [summary or str(error), next_step]))


def advice(step: NextStep | None, reader: Reader, run: str | None = None) -> str:
    """Returns the next step as a sentence or two. `run` is the id of the run that it concerns."""
    confirm, pin = reader.run("confirm", run), reader.run("pin", run)
    sentences: dict[NextStep | None, str] = {
        None: "",
        "apply": f"To write the change to your files, {reader.run('apply', run)}.",
        "confirm": f"To test the change on fresh traffic, {confirm}.",
        "label": f"To label them on a web page, {confirm}.",
        "label_more": f"To label a further batch, {reader.run('confirm', run, '--more')}.",
        "add_cases": "To settle it, add cases."
        if reader.command != "climb"
        else f"To settle it, add cases and climb again. Or, to use fresh traffic, {confirm}.",
        "add_labels": f"To settle it, {reader.run('review')} for more labels, and climb again.",
        "tighten_graders": "Tighten the graders, so that a wrong answer fails with that added too. "
        f"Or, to have people compare the two versions on fresh traffic, {confirm}.",
        "use_sandbox": f"Climb again in a sandbox. Or, to use fresh traffic, {confirm}.",
        "better_patches": "Check the proposer with `evalclimb doctor`, or name another in "
        "`climb.proposer`. Or, to write the patches yourself, "
        f"{reader.run('climb', '--workspace', 'DIR')}.",
        "guide_proposer": "Say what a patch may do in a file that `climb.context` names.",
        "state_rules": "Read the cases that the change broke. Then write down what must not "
        "change, in a file that `climb.context` names, and climb again.",
        "raise_limit": "If the gain is worth it, raise the limit in `climb.guardrails` and climb "
        "again. If not, state the limit in a file that `climb.context` names.",
        "widen_margin": "To give up more quality for the saving, raise `climb.margin`. Or list "
        "other models in `climb.ladder`.",
        "other_models": "List cheaper or faster models in `climb.ladder`, and climb again.",
        "read_errors": "Read the errors of the cases that lack a result, fix their cause, and "
        "climb again.",
        "add_prices": "Give each model's price under `prices`, and climb again.",
        "read_failures": "Read the cases that still fail. If they need facts that the proposer "
        "lacks, list those files in `climb.context`. If their expected answers are wrong, correct "
        "them.",
        "fix_app": "Read the cases that failed, and fix the app.",
        "fix_or_pin": "Read the cases that got worse, and undo what changed in the app or its "
        f"model. If the drop is intended, {pin} to accept it.",
        "pin": f"To make tonight's run the baseline, {pin}.",
        "other_reference": "Compare with another run.",
        "run_again": "Read the cases that got worse. To tell a regression from chance, add cases "
        "or raise `repeats`.",
        "resume": f"To go on, {reader.repeat('resume')}. Finished work is not paid for again.",
        "resume_or_end": f"Fix the cause, then {reader.repeat('resume')}. To end the climb as it "
        f"stands, {reader.repeat('resume', 'force')}.",
        "accept_drift": "If today's verdicts are right, "
        f"{reader.run('validate', '--accept-drift')}.",
        "force_gate": f"To climb all the same, {reader.repeat('resume', 'force')}. The result "
        "will say so.",
        "force_apply": f"To apply it all the same, {reader.repeat('force')}.",
        "start_afresh": "To start afresh, "
        + ("leave out --resume." if reader.interface == "terminal" else "leave `resume` off."),
        "confirm_afresh": f"To start again, {reader.repeat('afresh')}.",
        "finish_workspace": f"To end the climb, {reader.repeat('finish')}.",
        "allow_sealed": f"To use sealed cases, which weakens later results, "
        f"{reader.repeat('sealed')}.",
    }
    return sentences[step]
