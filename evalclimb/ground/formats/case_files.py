"""Finds the content of the attachments, fixture files and workdir that a record names.

Only a path that an author wrote is read, and no address is ever fetched. The content is hashed and
let go, so memory holds one file at a time. Each file keeps the place where a build finds it again.
"""

import base64
import binascii
import hashlib
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from evalclimb.ground.base.case import FILE_FIELDS, Kind
from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.files import SUFFIXES, Attachment, StoredFile
from evalclimb.ground.formats.conversation import Conversation
from evalclimb.ground.formats.files import File, folder_files
from evalclimb.ground.formats.media import identify
from evalclimb.ground.formats.record import MAX_CASE_BYTES, MAX_WORKDIR_FILES, BadRecordError
from evalclimb.ground.spec.cases import SourceSpec

AnyFile = TypeVar("AnyFile", bound=StoredFile)

TOO_LARGE = f"larger than {MAX_CASE_BYTES // 10**6} MB, the limit for the files of one case"
_TEXT_ONLY = "To use the text alone, set `attachments: text_only` on the source"
_NOT_ASKED_FOR = (
    "it has an attachment, which cannot be redacted. To use attachments as they are, set "
    "`attachments: true` on the source"
)
_NOT_IN_THE_LOG = (
    "the log names an attachment and does not hold it. A log's addresses and paths are never "
    f"read. {_TEXT_ONLY}"
)
LEFT_OUT_OF_A_LOG = (_NOT_ASKED_FOR, _NOT_IN_THE_LOG)
_NOT_BY_AN_AUTHOR = "it names files, which are read only for a source of `kind: handwritten`"


def with_files(
    conversation: Conversation, source: SourceSpec, kind: Kind, spool: str | None
) -> Conversation:
    """Gives each file its hash, or else its problem. `kind` is that of the file's format.

    Content that the record itself holds is written to the folder `spool`, if there is one.
    """
    messages = conversation.messages
    if source.attachments == "text_only":
        messages = tuple(message.text_only() for message in messages)
    elif not conversation.has_files:
        return conversation
    is_authored = kind == "handwritten" and source.kind in (None, "handwritten", "synthetic")
    finder = _Finder(
        folder=conversation.url.rpartition("/")[0] if is_authored and source.path else None,
        # A file of cases lists an attachment on purpose, even if its text is redacted by default.
        takes_attachments=bool(source.attachments) or not source.redacts(conversation.kind or kind),
        spool=spool,
    )
    found: dict[str, Any] = {"messages": tuple(map(finder.message, messages))}
    for key in FILE_FIELDS:
        written = getattr(conversation, key)
        found[key] = tuple(file for entry in written for file in finder.files(entry, key))
    given = {file.origin for file in found["workdir"] if file.size and file.origin}
    if any(file.origin in given for file in found["hidden_tests"]):
        raise BadRecordError("its `workdir` holds its `hidden_tests`, so the app would see them")
    referred = (*conversation.referred, *finder.referred)
    return conversation.model_copy(update=found | {"referred": referred})


def require_whole(files: Iterable[StoredFile]) -> None:
    """Raises unless all the files that an app would be given were found, and are within limits."""
    size = 0
    for file in files:
        if file.problem:
            raise BadRecordError(file.problem)
        size += file.size
    if size > MAX_CASE_BYTES:
        raise BadRecordError(f"its files together are {TOO_LARGE}")


@dataclass
class _Finder:
    folder: str | None
    """What paths are relative to. It is None if no path may be read."""
    takes_attachments: bool
    spool: str | None
    referred: list[str] = field(default_factory=list)

    def message(self, message: Message) -> Message:
        attachments = tuple(map(self._attachment, message.attachments))
        return message.model_copy(update={"attachments": attachments}) if attachments else message

    def files(self, entry: StoredFile, key: str) -> list[StoredFile]:
        """Returns the file that an entry under one of a case's keys names, or a folder's files."""
        if self.folder is None:
            return [_missing(entry, _NOT_BY_AN_AUTHOR)]
        try:
            if entry.origin.startswith("data:"):
                return [self._inline(entry)[0]]
            url = self._locate(entry.origin, confined=True)
            return [self._read(entry, url)[0]] if entry.name else self._read_folder(url)
        except BadRecordError as error:
            key = "fixtures" if key == "files" else key
            return [_missing(entry, f"{key}: {entry.origin!r:.200} {error}")]

    def _read_folder(self, url: str) -> list[StoredFile]:
        names = folder_files(url, MAX_WORKDIR_FILES + 1)
        if not names:
            raise BadRecordError(f"is not a folder with files at {url}")
        if len(names) > MAX_WORKDIR_FILES:
            raise BadRecordError(f"holds more than {MAX_WORKDIR_FILES:,} files, the limit")
        return [self._read(StoredFile(name=name), f"{url}/{name}")[0] for name in names]

    def _attachment(self, attachment: Attachment) -> Attachment:
        is_inline = attachment.origin.startswith("data:")
        if not is_inline and (self.folder is None or not attachment.origin):
            return _missing(attachment, _NOT_IN_THE_LOG)
        if not self.takes_attachments:
            return _missing(attachment, _NOT_ASKED_FOR)
        try:
            if is_inline:
                found, content = self._inline(attachment)
            else:
                found, content = self._read(attachment, self._locate(attachment.origin))
            media_type, pages = identify(content)
        except BadRecordError as error:
            if is_inline:
                return _missing(attachment, f"an attachment {error}. {_TEXT_ONLY}")
            return _missing(attachment, f"the attachment {attachment.origin!r:.200} {error}")
        # A name that a log gives may be personal data.
        name = f"attachment{SUFFIXES[media_type]}" if is_inline else attachment.origin
        name = posixpath.basename(name) if posixpath.isabs(name) else name
        about = {"name": name, "media_type": media_type, "pages": pages, "executable": False}
        return found.model_copy(update=about)

    def _locate(self, written: str, confined: bool = False) -> str:
        """A file that is `confined` may hold anything, so a set of cases must not name just any."""
        path = PurePosixPath(written.removeprefix("file://").replace("\\", "/"))
        if ":/" in str(path):
            raise BadRecordError("is an address, which is never fetched. Save it beside the cases")
        folder = self.folder or ""
        if "://" in folder:
            scheme, _, inner = folder.partition("://")
            url = f"{scheme}://{posixpath.normpath(f'{inner}/{path}')}"
            is_inside = url.startswith(f"{folder}/")
        else:
            url = os.path.normpath(Path(folder, path))
            is_inside = Path(folder).resolve() in Path(url).resolve().parents
        if confined and not is_inside:
            raise BadRecordError("is not inside the folder of the file that names it")
        self.referred.append(url)
        return url

    def _read(self, file: AnyFile, url: str) -> tuple[AnyFile, bytes]:
        is_local = "://" not in url
        try:
            if is_local and not Path(url).is_file():
                raise BadRecordError(f"was not found at {url}")
            content = File(url, url).content(MAX_CASE_BYTES + 1)
        except InputError as error:
            raise BadRecordError(f"was not read: {str(error).removesuffix('.')}") from None
        is_executable = is_local and bool(Path(url).stat().st_mode & 0o100)
        return _hashed(file, content, origin=url, executable=is_executable), content

    def _inline(self, file: AnyFile) -> tuple[AnyFile, bytes]:
        encoded = "".join(file.origin.partition(",")[2].split())
        try:
            content = base64.urlsafe_b64decode(f"{encoded}==")
        except (binascii.Error, ValueError):
            raise BadRecordError("is not whole, or not in base64") from None
        found = _hashed(file, content, origin="")
        if self.spool:
            (path := Path(self.spool, found.sha256)).write_bytes(content)
            found = found.model_copy(update={"origin": str(path)})
        return found, content


def _hashed(file: AnyFile, content: bytes, **more: object) -> AnyFile:
    if len(content) > MAX_CASE_BYTES:
        raise BadRecordError(f"is {TOO_LARGE}")
    sha256 = hashlib.sha256(content).hexdigest()
    return file.model_copy(update={"sha256": sha256, "size": len(content), **more})


def _missing(file: AnyFile, problem: str) -> AnyFile:
    return file.model_copy(update={"origin": "", "problem": problem})
