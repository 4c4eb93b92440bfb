"""The formats, in the order in which they are tried: the most particular first."""

from evalclimb.formats.conversation import Format
from evalclimb.formats.handwritten import HANDWRITTEN
from evalclimb.formats.table import TABLE

FORMATS = (HANDWRITTEN, TABLE)
NAMING_THEIR_INPUT: tuple[Format, ...] = ()
