import re

import jsonschema
import pytest
import typer
from ruamel.yaml import YAML

from evalclimb.cli.main import app
from evalclimb.ground.spec.evalfile import EvalSpec
from evalclimb.ground.spec.load import load_settings
from evalclimb.ground.spec.schema import eval_schema
from tests.manual.generate import generated
from tests.manual.pages import PAGES, ROOT, arguments, blocks, commands, name

SMALLEST = {"name": "x", "app": "{model: m}", "cases": "[{path: cases.csv}]"}
each_page = pytest.mark.parametrize("page", PAGES, ids=name)


SCHEMA = jsonschema.Draft202012Validator(eval_schema())


@each_page
def test_yaml_examples_load_and_fit_the_schema(page, tmp_path):
    for example in blocks(page, "yaml"):
        lacking = [key for key in SMALLEST if not re.search(rf"^{key}:", example, re.MULTILINE)]
        text = example + "".join(f"{key}: {SMALLEST[key]}\n" for key in lacking)
        (tmp_path / "eval.yaml").write_text(text, encoding="utf-8")
        load_settings(tmp_path / "eval.yaml", EvalSpec)
        SCHEMA.validate(YAML(typ="safe").load(text))


@each_page
def test_commands_exist_and_take_their_arguments(page):
    program = typer.main.get_command(app)
    for line in commands(page):
        command, *rest = arguments(line)
        program.commands[command].make_context(command, rest)


@each_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_command_lists_and_prints_the_pages_by_any_name_that_a_link_gives(cli):
    guide = (ROOT / "docs/guides/tickets.md").read_text(encoding="utf-8")
    assert "guides/tickets" in cli("docs").out
    for given in ("tickets", "guides/tickets", "docs/guides/tickets.md", "../guides/tickets.md#a"):
        assert cli("docs", given).out.strip() == guide.strip()
    assert cli("docs", "../CHANGELOG").code == 2


def test_the_generated_reference_and_schema_are_current():
    for path, text in generated().items():
        assert path.read_text(encoding="utf-8") == text, "run `python -m tests.manual.generate`"


def test_the_help_of_init_names_every_example():
    page = (ROOT / "docs/reference/commands.md").read_text(encoding="utf-8")
    [listed] = re.findall(r"`--example NAME`.*: (.*)\.", page)
    examples = {path.parent.name for path in ROOT.glob("data/*/eval.yaml")}
    assert set(re.split(", | or ", listed)) == examples


@pytest.mark.parametrize("example", sorted(ROOT.glob("data/*/eval.yaml")), ids=name)
def test_shipped_evals_fit_the_schema(example):
    jsonschema.validate(YAML(typ="safe").load(example), eval_schema())


def test_every_table_is_documented():
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("evalclimb/**/*.py"))
    tables = re.findall(r'[A-Z] = Table\("(\w+)"', source)
    store = (ROOT / "docs/reference/store.md").read_text(encoding="utf-8")
    assert "trials" in tables
    assert not [table for table in tables if f"`{table}`" not in store]
