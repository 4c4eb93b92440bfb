"""Looks inside images and PDFs. Their libraries are slow to import, and most evals need neither."""

import io
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from evalclimb.ground.base.files import PDF
from evalclimb.ground.formats.record import BadRecordError

_IMAGE_FORMATS = ("PNG", "JPEG", "GIF", "WEBP")
_PDFIUM = threading.Lock()  # it is not safe for two threads at once


def identify(content: bytes) -> tuple[str, int]:
    """Returns the media type that the content itself shows, and the number of pages."""
    if is_pdf(content):
        with _opened_pdf(content) as document:
            return PDF, len(document)
    with _opened_image(content) as image:
        image.draft(None, (1, 1))
        image.load()  # so that a file that was cut short is found now
        # A phone's photo may hold further frames, and is a JPEG all the same.
        return f"image/{image.format.lower().replace('mpo', 'jpeg')}", 1


def is_pdf(content: bytes) -> bool:
    """Readers allow some text before the mark, but an image may quote it in its metadata."""
    before, mark, _ = content[:1024].partition(b"%PDF-")
    return bool(mark) and b"\0" not in before


def page_texts(pdf: bytes) -> list[str]:
    with _opened_pdf(pdf) as document:
        return [page.get_textpage().get_text_range() for page in document]


def longer_side(image: bytes) -> int:
    with _opened_image(image) as opened:
        return int(max(opened.size))


def picture(content: bytes, side: int, page: int = 0) -> bytes:
    """Draws an image, or a page of a PDF, as a JPEG whose longer side is at most `side` pixels."""
    from PIL import Image, ImageOps

    if is_pdf(content):
        with _opened_pdf(content) as document:
            document.init_forms()  # or a form that was filled in would look empty
            if page >= len(document):
                raise BadRecordError(f"has no page {page + 1}")
            scale = side / max(document[page].get_size())
            drawn = document[page].render(scale=scale).to_pil().convert("RGBA")
    else:
        with _opened_image(content) as image:
            image.thumbnail((side, side))
            drawn = ImageOps.exif_transpose(image).convert("RGBA")
    paper, saved = Image.new("RGBA", drawn.size, "white"), io.BytesIO()
    Image.alpha_composite(paper, drawn).convert("RGB").save(
        saved, "JPEG", quality=85, optimize=True
    )
    return saved.getvalue()


@contextmanager
def _opened_pdf(content: bytes) -> Iterator[Any]:
    import pypdfium2

    try:
        with _PDFIUM, closing(pypdfium2.PdfDocument(content)) as document:
            yield document
    except pypdfium2.PdfiumError:
        raise BadRecordError("is a PDF that is damaged or needs a password") from None


@contextmanager
def _opened_image(content: bytes) -> Iterator[Any]:
    from PIL import Image, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning):
            opened = Image.open(io.BytesIO(content), formats=_IMAGE_FORMATS)
        with opened as image:
            yield image
    except UnidentifiedImageError:
        raise BadRecordError("is not a PNG, JPEG, GIF or WebP image, or a PDF") from None
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise BadRecordError(f"has more than {Image.MAX_IMAGE_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError):
        raise BadRecordError("is a damaged image") from None
