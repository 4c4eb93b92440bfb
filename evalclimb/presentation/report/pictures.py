"""Pictures of the cases' attachments, for a page that must stay small and run nothing of theirs."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from evalclimb.ground.base.case import Case
from evalclimb.ground.base.errors import CallError
from evalclimb.ground.base.files import as_data_url
from evalclimb.ground.formats.media import picture
from evalclimb.ground.formats.record import BadRecordError
from evalclimb.ground.store.case_files import CaseFiles

MOST_PICTURES, MOST_BYTES = 100, 5_000_000
SIDE = 1000
KEY_CHARS = 16


def pictures(stored: CaseFiles, cases: Iterable[Case]) -> dict[str, str]:
    """Draws the first page of the first attachments that fit, by the start of their hashes."""
    hashes = dict.fromkeys(it.sha256 for case in cases for it in case.all_attachments)
    drawn, size = {}, 0
    for sha256 in islice(hashes, MOST_PICTURES):
        with suppress(CallError, BadRecordError):  # the page names it all the same
            address = as_data_url(picture(stored.read(sha256), SIDE))
            size += len(address)
            if size > MOST_BYTES:
                break
            drawn[sha256[:KEY_CHARS]] = address
    return drawn
