"""A promptfoo suite: its tests, defaults and the files that it names. Its code is never run."""

import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass
from dataclasses import field as default
from pathlib import PurePosixPath
from typing import Any

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.files import Attachment
from evalclimb.ground.formats.fields import (
    as_list,
    as_text,
    field,
)
from evalclimb.ground.formats.files import File, find_files
from evalclimb.ground.formats.promptfoo_assertions import from_cell
from evalclimb.ground.formats.record import (
    MAX_YAML_BYTES,
    BadRecordError,
    Record,
    Skipped,
)
from evalclimb.ground.formats.records import read_records

Test = dict[str, Any]
_FILE = "file://"
_NOT_TEXT = re.compile(r"image/(?!svg)|audio/|video/|application/pdf")
_CODE_FILE = re.compile(r"\.(py|[cm]?[jt]s|rb|sh|go)(:[\w.]+)?$")


@dataclass
class Suite:
    """One record of a file: a whole configuration, or a single test."""

    record: Record
    referred: list[str] = default(default_factory=list)

    def tests(self) -> Iterator[Record | Skipped]:
        config, place = self.record.data, self.record.place
        if not is_config(config):
            yield self.record
            return
        place = place.removesuffix(", item 1")
        yield from self._listed(config.get("tests"), f"{place}, test")
        for number, scenario in enumerate(self._loaded(config.get("scenarios")), 1):
            for variant, shared in enumerate(self._loaded(scenario.get("config")), 1):
                where = f"{place}, scenario {number}.{variant}, test"
                for test in self._listed(scenario.get("tests") or [{}], where):
                    if isinstance(test, Record):
                        test = Record(test.place, self._over(shared, test.data))
                    yield test
        if not config.get("tests") and not config.get("scenarios"):
            yield Skipped(place=place, reason="the configuration has no tests")

    def whole(self, test: Test) -> Test:
        """The test with the suite's defaults, and with its references resolved."""
        config = self.record.data if is_config(self.record.data) else {}
        defaults = self._loaded(config.get("defaultTest"))
        return self._over(defaults[0] if defaults else {}, test)

    def prompt_text(self) -> str:
        """Empty if any prompt is code, or cannot be read."""
        prompts = self.record.data.get("prompts") if is_config(self.record.data) else None
        named = [field(prompt, "raw") or field(prompt, "id", prompt) for prompt in as_list(prompts)]
        try:
            return "\n".join(as_text(self.text(prompt)) for prompt in named)
        except BadRecordError:
            return ""

    def text(self, value: Any) -> Any:
        """The content of the files that a value names; any other value as it is."""
        if not (isinstance(value, str) and value.startswith(_FILE)):
            return value
        texts = []
        for file in self._files(value):
            with file.open() as content:
                texts.append(file.read_text(content, MAX_YAML_BYTES).text.strip())
        return "\n".join(texts)

    def attachments(self, value: Any) -> list[Attachment]:
        """The files that a value names, if they are not text."""
        name = value if isinstance(value, str) and value.startswith(_FILE) else ""
        if not _NOT_TEXT.match(mimetypes.guess_type(name.removeprefix(_FILE))[0] or ""):
            return []
        folder = self.record.url.rpartition("/")[0]
        paths = (file.url.removeprefix(f"{folder}/") for file in self._files(name))
        return [Attachment(name="", origin=path) for path in paths]

    def _over(self, shared: Test, test: Test) -> Test:
        shared, test = self._plain(shared), self._plain(test)
        if as_text(field(test, "options.disableDefaultAsserts")).lower() == "true":
            shared["assert"] = []
        merged = {key: shared[key] | test[key] for key in ("vars", "metadata", "options")}
        return shared | test | merged | {"assert": shared["assert"] + test["assert"]}

    def _plain(self, written: Test) -> Test:
        test: Test = self._resolved(written)
        if not any(key in test for key in ("vars", "assert", "options", "description")) or any(
            str(key).startswith("__") for key in test
        ):
            test = _from_row(test)
        variables = {k: v for part in self._loaded(test.get("vars")) for k, v in part.items()}
        assertions = [self._resolved(one) for one in as_list(self._resolved(test.get("assert")))]
        mappings = {key: test.get(key) or {} for key in ("metadata", "options")}
        return test | mappings | {"vars": variables, "assert": assertions}

    def _listed(self, tests: Any, place: str) -> Iterator[Record | Skipped]:
        for number, test in enumerate(as_list(tests), 1):
            try:
                if isinstance(name := field(test, "path", test), str):
                    yield from self._records(name)
                else:
                    yield Record(f"{place} {number}", test)
            except BadRecordError as error:
                yield Skipped(place=f"{place} {number}", reason=str(error))

    def _loaded(self, value: Any) -> list[Any]:
        loaded = []
        for item in as_list(self._resolved(value)):
            found = self._records(item) if isinstance(item, str) else [Record("", item)]
            loaded += [record.data for record in found if isinstance(record, Record)]
        return loaded

    def _resolved(self, value: Any) -> Any:
        if not (isinstance(value, dict) and "$ref" in value):
            return value
        file, _, pointer = value["$ref"].partition("#")
        target = self._loaded(file)[0] if file else self.record.data
        for key in filter(None, pointer.split("/")):
            target = target[int(key) if isinstance(target, list) else key.replace("~1", "/")]
        return self._resolved(target)

    def _records(self, name: str) -> Iterator[Record | Skipped]:
        items = (item for file in self._files(name) for item in read_records(file))
        return (item for item in items if isinstance(item, Record | Skipped))

    def _files(self, name: str) -> list[File]:
        """A suite is data: it may name only plain files in its own folder, or below it."""
        path = PurePosixPath(name.removeprefix(_FILE))
        if "://" in name.removeprefix(_FILE) or _CODE_FILE.search(path.name):
            raise BadRecordError(f"{name:.80} is code or a remote source, which is never loaded")
        if path.is_absolute() or any(part.startswith((".", "~")) for part in path.parts):
            raise BadRecordError(f"{name:.80} is hidden, or outside the suite's folder")
        try:
            files = find_files(str(path), self.record.url.rpartition("/")[0])
        except InputError:
            raise BadRecordError(f"{name:.80} was not found beside the suite") from None
        self.referred += [file.url for file in files]
        return files


def prompt_files(file: File) -> list[str]:
    """Returns the addresses of a suite's prompts, which are the app's and hold no answers."""
    first = next(iter(read_records(file)), None)
    if not isinstance(first, Record):
        return []
    suite = Suite(first)
    suite.prompt_text()
    return suite.referred


def is_config(data: Any) -> bool:
    keys = ("tests", "scenarios", "providers", "defaultTest")
    return isinstance(data, dict) and any(key in data for key in keys) and "vars" not in data


def _from_row(row: dict[str, Any]) -> Test:
    """Ordinary columns are variables; those that start with two underscores are promptfoo's."""
    test: Test = {"vars": {}, "assert": [], "metadata": {}, "options": {}}
    for name, value in row.items():
        special, _, key = str(name).partition(":")
        key = key.lower()
        if special.lower().startswith("__expected"):
            cells = value if isinstance(value, list) else [value]
            test["assert"] += [from_cell(as_text(cell)) for cell in cells if as_text(cell).strip()]
        elif special.lower() == "__metadata" and key.endswith("[]"):
            items = re.split(r"(?<!\\),", as_text(value))
            test["metadata"][key[:-2]] = [item.strip().replace("\\,", ",") for item in items]
        elif special.lower() == "__metadata":
            test["metadata"][key] = value
        elif special.lower() in ("__prefix", "__suffix"):
            test["options"][special.lower()[2:]] = value
        elif special.startswith("__"):
            test[special[2:]] = value
        else:
            test["vars"][name] = value
    return test
