"""`format.json`: the format of a store, and whether it is ready for use."""

import uuid

from pydantic import ValidationError

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.base.frozen import Frozen
from evalclimb.ground.store.files import MARKER, StoreFiles

FORMAT = 2


class Marker(Frozen):
    format: int
    migrating: bool = False
    revision: str = ""
    """Changes with each purge, which is how a running command learns of one."""

    @property
    def is_current(self) -> bool:
        return self.format == FORMAT and not self.migrating


def read_marker(files: StoreFiles) -> Marker | None:
    """Returns None if nothing has been stored yet, and refuses a store of a later format."""
    path = f"{files.root}/{MARKER}"
    try:
        marker = Marker.model_validate_json(files.fs.cat_file(path), extra="ignore")
    except FileNotFoundError:
        return None
    except ValidationError:
        raise InputError(f"{path} is damaged, or this folder is not a store.") from None
    if marker.format > FORMAT:
        raise InputError(
            f"The store at {files.url} has format {marker.format}, and this evalclimb reads format "
            f"{FORMAT}. Upgrade evalclimb; the store has not been changed."
        )
    return marker


def write_marker(files: StoreFiles, migrating: bool = False) -> Marker:
    marker = Marker(format=FORMAT, migrating=migrating, revision=uuid.uuid4().hex)
    files.write(MARKER, marker.model_dump_json(exclude_defaults=True).encode())
    return marker
