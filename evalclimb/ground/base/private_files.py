"""Tells the files of a user's folder that no model should be shown: ignored ones, and secrets."""

from fnmatch import fnmatch
from pathlib import Path

from pathspec import GitIgnoreSpec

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
NEVER_COPIED = {".git", "__pycache__", ".evalclimb", ".DS_Store"}
"""What tools leave in a folder, and no program needs."""
NOT_OWN_FOLDERS = {"node_modules", "__pycache__", "site-packages", "secrets"}


def has_secret_name(file: Path) -> bool:
    return any(fnmatch(file.name.lower(), pattern) for pattern in _SECRET_NAMES)


class IgnoreRules:
    """The ignore files up to the top of a repository; outside one, up to the folder `root`."""

    def __init__(self, root: Path, named: Path | None = None) -> None:
        """A rule that ignores the whole of the folder `named` is passed over."""
        self._root, self._named = root, named
        self._rules: dict[Path, GitIgnoreSpec] = {}

    def ignores(self, file: Path) -> bool:
        top = next((folder for folder in file.parents if (folder / ".git").exists()), None)
        top = top or next(folder for folder in file.parents if self._root.is_relative_to(folder))
        folders = (folder for folder in file.parents if folder.is_relative_to(top))
        return any(self._of(folder).match_file(file.relative_to(folder)) for folder in folders)

    def _of(self, folder: Path) -> GitIgnoreSpec:
        if folder not in self._rules:
            files = (folder / name for name in _IGNORE_FILES)
            texts = (file.read_text("utf-8-sig", "replace") for file in files if file.is_file())
            lines = [line for text in texts for line in text.splitlines()]
            if self._named and folder in self._named.parents:
                named = f"{self._named.relative_to(folder)}/"
                lines = [it for it in lines if not GitIgnoreSpec.from_lines([it]).match_file(named)]
            self._rules[folder] = GitIgnoreSpec.from_lines(lines)
        return self._rules[folder]
