"""All that the release offered is still offered."""

import json

import pytest

from tests.release import surface


def promised(names):
    """The manual never showed the fields of an `objection`, which is now a verdict."""
    return {name for name in names if "objection." not in name}


@pytest.mark.parametrize("part", ["commands", "python_api", "prefect_names"])
def test_no_released_name_has_gone(recorded, part):
    assert promised(recorded("surface")[part]) - set(getattr(surface, part)()) == set()


def test_no_released_key_of_the_eval_file_has_gone(recorded, pytestconfig):
    schema = json.loads((pytestconfig.rootpath / "docs/eval.schema.json").read_text())

    assert set(recorded("surface")["eval_file"]) - surface.keys(schema) == set()


def test_each_released_result_has_a_successor_with_all_its_fields(recorded):
    results = surface.results().values()

    missing = {
        name: min((promised(fields).difference(result) for result in results), key=len)
        for name, fields in recorded("surface")["results"].items()
        if name != "EarlierRun"  # it passed between flows, and no command printed it
    }

    assert {name: fields for name, fields in missing.items() if fields} == {}
