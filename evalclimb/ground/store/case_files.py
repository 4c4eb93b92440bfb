"""The attachments, binary fixtures and workdirs of cases, at `case_files/<sha256>.parquet`.

A file is named by the hash of its content, so it is stored once however many cases have it.
"""

import hashlib
from collections.abc import Iterable
from itertools import count

import pyarrow as pa

from evalclimb.ground.base.conversation import Message
from evalclimb.ground.base.errors import CallError
from evalclimb.ground.base.files import SUFFIXES, Attachment, StoredFile, as_data_url
from evalclimb.ground.store.files import CASE_FILE, StoreFiles
from evalclimb.ground.store.parts import encode_part, opened_part

FOLDER = "case_files"


class CaseFiles:
    def __init__(self, files: StoreFiles) -> None:
        self._files = files

    def hashes(self) -> set[str]:
        with self._files.reachable():
            paths = self._files.find(CASE_FILE, FOLDER)
        return {path.rpartition("/")[2].removesuffix(".parquet") for path in paths}

    def add(self, content: bytes) -> str:
        """Stores a file, and returns its hash. Store its case first, so that a purge finds it."""
        sha256 = hashlib.sha256(content).hexdigest()
        row = pa.table({"sha256": [sha256], "content": [content]})
        with self._files.reachable():
            self._files.write(self._files.name_of(self._path(sha256)), encode_part(row))
        return sha256

    def read(self, sha256: str) -> bytes:
        with self._files.reachable():
            try:
                with opened_part(self._files.fs, self._path(sha256)) as file:
                    return bytes(file.read(["content"], use_threads=False)["content"][0].as_py())
            except FileNotFoundError:
                raise CallError(
                    f"A case's file is missing from the store: {self._path(sha256)}. Unless the "
                    "case was purged, a new build stores it again."
                ) from None

    def by_name(self, files: Iterable[StoredFile]) -> dict[str, bytes]:
        return {file.name: self.read(file.sha256) for file in files}

    def to_send(self, messages: Iterable[Message]) -> tuple[Message, ...]:
        """Gives each attachment its content as a `data:` URL, and a name that tells nothing."""
        numbers = count(1)

        def loaded(attachment: Attachment) -> Attachment:
            origin = as_data_url(self.read(attachment.sha256), attachment.media_type)
            name = f"attachment-{next(numbers)}{SUFFIXES[attachment.media_type]}"
            return attachment.model_copy(update={"origin": origin, "name": name})

        return tuple(
            message.model_copy(update={"attachments": tuple(map(loaded, message.attachments))})
            for message in messages
        )

    def remove(self, hashes: Iterable[str]) -> int:
        """Returns how many of these files there were."""
        present = self.hashes().intersection(hashes)
        with self._files.reachable():
            self._files.remove(map(self._path, present))
        return len(present)

    def _path(self, sha256: str) -> str:
        return f"{self._files.root}/{FOLDER}/{sha256}.parquet"
