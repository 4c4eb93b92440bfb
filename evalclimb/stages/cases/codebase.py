"""The app's code, prompts, tool schemas and data, as a model may see them."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatch
from functools import cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import find_files
from evalclimb.stages.cases.redact import Redactor

_MOST_CHARS = {"code": 300_000, "data": 20_000_000}
_IGNORE_FILES = (".gitignore", ".ignore", ".evalclimbignore")
_SECRET_NAMES = (
    ".*",
    "*.env",
    "*.pem",
    "*.key",
    "*.p12",
    "*.pfx",
    "*.tfvars",
    "*.tfstate",
    "id_rsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "*secret*",
    "*credential*",
    "*password*",
)
_NOT_OWN_FOLDERS = {"node_modules", "__pycache__", "site-packages", "secrets"}


def read_code(
    root: Path,
    paths: Sequence[str],
    withheld: Collection[Path],
    redactor: Redactor,
    key: str = "code",
) -> dict[str, str]:
    """Gives redacted text by file name. `withheld` are the paths that hold the eval's cases."""
    ignore_rules = cache(_ignore_rules)
    code: dict[str, str] = {}
    for file in (file for path in paths for file in find_files(path, root)):
        path = Path(file.url)
        real = path.resolve()
        if (
            path.is_symlink()
            or any(real.is_relative_to(held.resolve()) for held in withheld)
            or any(fnmatch(path.name.lower(), pattern) for pattern in _SECRET_NAMES)
            or _NOT_OWN_FOLDERS & set(Path(file.name).parts)
            or any(
                ignore_rules(folder).match_file(real.relative_to(folder))
                for folder in _folders_with_a_say(real, root)
            )
        ):
            continue
        with file.open() as content:
            head = content.read(4 * _MOST_CHARS[key])
        if b"\0" not in head:
            code[file.name] = redactor.text(head.decode("utf-8-sig", "replace"))
        if sum(map(len, code.values())) > _MOST_CHARS[key]:
            raise InputError(
                f"build.synthetic.{key}: with {file.name}, the files pass {_MOST_CHARS[key]:,} "
                "characters. Name only the files that users' requests reach."
            )
    if not code:
        raise InputError(
            f"build.synthetic.{key}: {', '.join(paths)} gives no text file that is not ignored, "
            "a secret or a source of cases."
        )
    return code


def _folders_with_a_say(file: Path, root: Path) -> list[Path]:
    """Up to the top of the file's repository; outside one, up to the eval's folder."""
    top = next((folder for folder in file.parents if (folder / ".git").exists()), None)
    top = top or next(folder for folder in file.parents if root.is_relative_to(folder))
    return [folder for folder in file.parents if folder.is_relative_to(top)]


def _ignore_rules(folder: Path) -> GitIgnoreSpec:
    files = (folder / name for name in _IGNORE_FILES)
    texts = (file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
    return GitIgnoreSpec.from_lines(line for text in texts for line in text.splitlines())
