"""Reads the manual, which is installed with the package."""

from pathlib import Path

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Result

FOLDER = (Path(__file__).parents[1] / "docs").resolve()
_SECTIONS = ("guides", "", "reference")


class ManualPage(Result):
    path: str
    text: str


def read_page(name: str | None = None) -> ManualPage:
    """Returns the page with this name or path. With no name, it returns a list of the pages."""
    pages = [page for section in _SECTIONS for page in sorted((FOLDER / section).glob("*.md"))]
    if name is None:
        lines = [f"{_name(page):<24}{_title(page)}" for page in pages]
        advice = f"To read one, run `evalclimb docs NAME`. The files are in {FOLDER}"
        return ManualPage(path=str(FOLDER), text="\n".join([*lines, "", advice]))
    wanted = name.partition("#")[0].removesuffix(".md").lstrip("./").removeprefix("docs/")
    for page in [*pages, *FOLDER.glob("benchmarks/*.md")]:
        if wanted in (page.stem, _name(page)):
            return ManualPage(path=str(page), text=page.read_text(encoding="utf-8"))
    raise InputError(f"The manual has no page {name!r}. `evalclimb docs` lists the pages.")


def _name(page: Path) -> str:
    return page.relative_to(FOLDER).with_suffix("").as_posix()


def _title(page: Path) -> str:
    return page.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
