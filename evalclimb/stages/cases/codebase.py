"""The app's code, prompts, tool schemas and data, as a model may see them."""

from collections.abc import Collection, Sequence
from pathlib import Path

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.private_files import NOT_OWN_FOLDERS, IgnoreRules, has_secret_name
from evalclimb.ground.formats.files import find_files
from evalclimb.stages.cases.redaction.redactor import Redactor

_MOST_CHARS = {"code": 300_000, "data": 20_000_000}


def read_code(
    root: Path,
    paths: Sequence[str],
    withheld: Collection[Path],
    redactor: Redactor,
    key: str = "code",
) -> dict[str, str]:
    """Gives redacted text by file name. `withheld` are the paths that hold the eval's cases."""
    rules = IgnoreRules(root)
    code: dict[str, str] = {}
    for file in (file for path in paths for file in find_files(path, root)):
        path = Path(file.url)
        real = path.resolve()
        if (
            path.is_symlink()
            or any(real.is_relative_to(held.resolve()) for held in withheld)
            or has_secret_name(path)
            or NOT_OWN_FOLDERS & set(Path(file.name).parts)
            or rules.ignores(real)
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
