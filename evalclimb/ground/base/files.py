"""The files of a case. A case holds their hashes, and the store holds their content."""

import base64
import math
from operator import not_

from pydantic import Field

from evalclimb.ground.base.figures import counted
from evalclimb.ground.base.frozen import Frozen

PDF, JPEG = "application/pdf", "image/jpeg"
SUFFIXES = {
    "image/png": ".png",
    JPEG: ".jpg",
    "image/gif": ".gif",
    "image/webp": ".webp",
    PDF: ".pdf",
}
"""The types of attachment that both model APIs take."""


class StoredFile(Frozen):
    name: str
    """Its path within the trial's folder, or for an attachment, what people see it called."""
    sha256: str = ""
    size: int = 0
    executable: bool = Field(False, exclude_if=not_)
    origin: str = Field("", exclude_if=not_)
    """The path, address or `data:` URL of its content, while it is being read or sent."""
    problem: str = Field("", exclude_if=not_)
    """Why its content could not be had. It then has no `sha256`."""

    @property
    def identity(self) -> tuple[str, str, bool]:
        return self.name, self.sha256, self.executable


class Attachment(StoredFile):
    """An image or a PDF in a user's message. Only its content is part of a case's id."""

    media_type: str = ""
    pages: int = 1
    line: int = Field(0, exclude_if=not_)
    """How many lines of the message's text come before it."""
    block: str = Field("", exclude_if=not_)
    """The type of the content block that held it, if one did."""

    @property
    def label(self) -> str:
        """Names it where it cannot be shown."""
        if self.problem:
            return "an attachment that was left out"
        return f"{self.name} ({self.description}, {math.ceil(self.size / 1000):,} kB)"

    @property
    def description(self) -> str:
        return f"a PDF of {counted(self.pages, 'page')}" if self.media_type == PDF else "an image"

    @property
    def base64(self) -> str:
        """Its content, once `origin` holds that."""
        return self.origin.partition(",")[2]


def as_data_url(content: bytes, media_type: str = JPEG) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
