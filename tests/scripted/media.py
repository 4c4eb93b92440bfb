"""The rules of both APIs for images and PDFs, and what they bill for them."""

import base64
import binascii
import io
import re

import pypdfium2
from PIL import Image

from tests.scripted.script import RejectedError, Request, require

PDF = "application/pdf"
_IMAGES = {"image/jpeg", "image/png", "image/gif", "image/webp"}
_KEYS = {
    "image": {"type", "source", "cache_control", "transformations"},
    "document": {"type", "source", "cache_control", "citations", "context", "title"},
}
_DATA_URL = re.compile(r"data:([\w/]+);base64,(.*)", re.DOTALL)
PICTURE_TOKENS = 1600


def _parts(body):
    """Yields each block of a request's messages, with its role."""
    for turn in Request(body, {}).turns:
        if isinstance(turn.get("content"), list):
            yield from ((turn["role"], block) for block in turn["content"])


def _inline(block):
    """Returns the media type and the base64 of a block of any API, if it holds a file."""
    if block["type"] in _KEYS and block["source"]["type"] == "base64":
        return block["source"].get("media_type"), block["source"].get("data")
    if block["type"] in ("input_image", "input_file"):
        url = block.get("image_url") or block.get("file_data")
    else:
        url = block.get("image_url", {}).get("url") or block.get("file", {}).get("file_data")
    return found.groups() if (found := _DATA_URL.fullmatch(url or "")) else None


def files_in(body):
    return [_decoded(found[1]) for _, block in _parts(body) if (found := _inline(block))]


def _decoded(data):
    try:
        return base64.b64decode(data, validate=True)
    except (binascii.Error, TypeError):
        raise RejectedError("invalid base64 data") from None


def _pages(content):
    try:
        return len(pypdfium2.PdfDocument(content))
    except pypdfium2.PdfiumError:
        raise RejectedError("The PDF specified was not valid") from None


def _opened(content):
    try:
        return Image.open(io.BytesIO(content))
    except OSError:
        raise RejectedError("Could not process image") from None


def check_messages_media(request):
    require(len(request.text) <= 32 * 2**20, "Request exceeds the maximum allowed size")
    sides, pages = [], 0
    for role, block in _parts(request.body):
        require(block["type"] not in ("image_url", "file"), f"unknown block {block['type']}")
        if block["type"] not in _KEYS or not (found := _inline(block)):
            continue
        require(role == "user", f"'{block['type']}' blocks are not permitted in assistant turns")
        require(block.keys() <= _KEYS[block["type"]], "Extra inputs are not permitted")
        media_type, content = found[0], _decoded(found[1])
        if block["type"] == "document":
            require(media_type == PDF, "media_type: Input should be 'application/pdf'")
            pages += _pages(content)
            continue
        require(media_type in _IMAGES, f"media_type: Input should be one of {_IMAGES}")
        require(len(found[1]) <= 5 * 2**20, "image exceeds 5 MB maximum")
        image = _opened(content)
        require(image.get_format_mimetype() == media_type, "Image does not match the media type")
        sides.append(max(image.size))
    require(len(sides) <= 100 and pages <= 100, "A maximum of 100 images or pages may be provided")
    limit = 2000 if len(sides) > 20 else 8000
    require(max(sides, default=0) <= limit, f"image dimensions exceed {limit} pixels")


def check_chat_media(request):
    for role, part in _parts(request.body):
        require(part["type"] in ("text", "image_url", "file"), f"Invalid value: {part['type']}")
        if part["type"] == "text":
            continue
        require(role == "user", "Images and files are only allowed in messages with role 'user'")
        require(found := _inline(part), "Expected a base64-encoded data URL")
        if part["type"] == "file":
            require(part["file"].get("filename"), "Missing required parameter: 'file.filename'")
            require(found[0] == PDF, "Invalid file data: only application/pdf is supported")
            _pages(_decoded(found[1]))
        else:
            require(found[0] in _IMAGES, "Invalid MIME type. Only image types are supported.")
            _opened(_decoded(found[1]))


def media_tokens(body):
    """Returns what to add to a count by characters, since a file is billed by its pictures."""
    inline = [found for _, block in _parts(body) if (found := _inline(block))]
    pictures = sum(_pages(_decoded(data)) if kind == PDF else 1 for kind, data in inline)
    return PICTURE_TOKENS * pictures - sum(len(data) for _, data in inline) // 4
