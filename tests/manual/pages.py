import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
GUIDES = ROOT / "docs/guides"
PAGES = [*sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")]), ROOT / "data/skill/SKILL.md"]


def blocks(page, language):
    text = page.read_text(encoding="utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, flags=re.MULTILINE | re.DOTALL)


def commands(page):
    """The `evalclimb` lines of a page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith("evalclimb ")]


def arguments(line):
    return shlex.split(re.split(r" [|>&]", line)[0], comments=True)[1:]


def follow(cli, lines):
    """Runs these lines of a guide, each of which must succeed. Gives their results by command."""
    results = {}
    for line in lines:
        done = cli(*arguments(line), "--json")
        assert done.code == 0, f"{line}\n{done.out}{done.err}"
        results[arguments(line)[0]] = done.json
    return results


def name(page):
    return str(page.relative_to(ROOT))
