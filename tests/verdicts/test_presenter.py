"""One next step, worded for whoever reads it."""

import ast
import re
from typing import get_args

import pytest

from evalclimb import Eval, EvalclimbError
from evalclimb.ground.base.next_step import NextStep
from evalclimb.ground.spec.climb import ClimbSpec
from evalclimb.presentation.advice import Reader, advice
from tests.evals import right


def test_a_spent_budget_is_advised_in_each_interfaces_own_words(prefect, cli, server, write_eval):
    path, server.script = write_eval(budget_calls=5), right

    stopped = cli("run", path, "--json")
    with pytest.raises(EvalclimbError) as raised:
        Eval(path).run()

    assert "add --resume" in stopped.err and stopped.json["next_step"] == "resume"
    assert "`resume=True`" in raised.value.__notes__[0] and "--" not in str(raised.value)
    assert "`resume` on" in advice("resume", Reader("form", "run"))
    assert "`evalclimb run 'my eval' --resume`" in advice(
        "resume", Reader("page", "run", "my eval")
    )
    assert "--resume" not in advice("resume", Reader("terminal", "confirm"))


def test_advice_names_only_flags_and_keys_that_exist(cli):
    pages = " ".join(advice(step, Reader("page", "climb"), "RUN") for step in get_args(NextStep))
    commands = re.findall(r"`evalclimb (\w+) EVAL([^`]*)`", pages)
    other_commands = {"--afresh", "--sealed"}  # these repeat `confirm`, `run` and `show`

    for command, arguments in set(commands):
        flags = set(re.findall(r"--[\w-]+", arguments)) - other_commands
        assert flags <= set(re.findall(r"--[\w-]+", cli(command, "--help").out)), command
    assert commands and set(re.findall(r"`climb\.(\w+)", pages)) <= ClimbSpec.model_fields.keys()


def test_no_message_below_the_presenter_holds_a_flag(pytestconfig):
    root = pytestconfig.rootpath
    folders = ["evalclimb/ground", "evalclimb/engine", "evalclimb/stages", "flows", "tasks"]
    flagged = []
    for file in (file for folder in folders for file in (root / folder).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(file.read_text(encoding="utf-8"))))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        texts = (it.value for it in nodes if isinstance(it, ast.Constant) and it not in docstrings)
        flagged += [
            text
            for text in texts
            if re.search(r"(?<!diff)(?<!convert) --[a-z]|^--\w+: ", str(text))
        ]

    assert flagged == []
