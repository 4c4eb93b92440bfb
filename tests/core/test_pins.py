"""The pinned versions install where the docs say that they do."""

import re
from collections import Counter
from importlib.metadata import distributions

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.manual.pages import ROOT

DEBIAN_12 = {"python_full_version": "3.11.2", "sys_platform": "linux"}
INTEL_MAC = {"sys_platform": "darwin", "platform_machine": "x86_64"}


def pins(machine):
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    listed = [Requirement(line) for line in lines if line and not line.startswith("#")]
    chosen = [pin for pin in listed if not pin.marker or pin.marker.evaluate(machine)]
    assert Counter(pin.name for pin in chosen) == Counter({pin.name for pin in listed})
    return {canonicalize_name(pin.name): pin.specifier for pin in chosen}


def test_no_pin_for_debian_12_needs_a_later_python():
    pinned = pins(DEBIAN_12)
    installed = (found.metadata for found in distributions())
    needs = {
        about["Name"]: SpecifierSet(about.get("Requires-Python", ""))
        for about in installed
        if about["Version"] in pinned.get(canonicalize_name(about["Name"]), ())
    }
    assert len(needs) > 50  # `make test-lowest` installs other versions of the rest
    assert not [name for name, pythons in needs.items() if "3.11.2" not in pythons]


def test_an_intel_mac_is_pinned_to_the_cryptography_that_has_a_wheel_for_it():
    assert pins(INTEL_MAC)["cryptography"] == "==48.0.1"


@pytest.mark.parametrize(
    ("action", "first_on_node_24"), [("checkout", 5), ("setup-python", 6), ("upload-artifact", 6)]
)
def test_the_documented_workflow_uses_no_node_20_action(action, first_on_node_24):
    guide = (ROOT / "docs/guides/nightly.md").read_text()
    [version] = re.findall(rf"actions/{action}@v(\d+)", guide)
    assert int(version) >= first_on_node_24
