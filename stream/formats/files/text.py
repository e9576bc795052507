"""A file's lines."""

import codecs
import gzip
import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from stream.errors import SurpriseError
from stream.formats.adapting import MAX_BUNDLE_BYTES

# A longer line comes in pieces of this length, so that it cannot fill the memory.
LONGEST_LINE = MAX_BUNDLE_BYTES

_GZIP = b"\x1f\x8b"
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@contextmanager
def open_lines(path: Path, encoding: str | None) -> Iterator[Iterator[str]]:
    """Lines keep their ends. Bytes that are not text come as surrogates, and spoil only their own record."""
    with ExitStack() as stack:
        stream: Any = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        if stream.peek(4).startswith(_WORKBOOKS):
            raise SurpriseError(f"{path} is a workbook or a zip archive; save it as CSV UTF-8, or unzip it")
        if stream.peek(2).startswith(_GZIP):
            stream = stack.enter_context(gzip.open(stream))
        yield _lines(stream, encoding)


def _lines(stream: Any, encoding: str | None) -> Iterator[str]:
    marked = "utf-16" if stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    try:
        text = io.TextIOWrapper(stream, encoding or marked, errors="surrogateescape", newline="")
    except LookupError:
        raise SurpriseError(f"{encoding!r} is not an encoding; name one such as cp1252") from None
    while line := text.readline(LONGEST_LINE):
        # Files that were joined have a byte-order mark at each seam.
        yield line.removeprefix("\ufeff")
