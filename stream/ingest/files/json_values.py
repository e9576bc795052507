"""Records from JSON Lines, a JSON array, or a series of indented objects."""

import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, count, repeat
from typing import Any

from stream.errors import RejectedError
from stream.ingest.adapters import format_of
from stream.ingest.files.text import LONGEST_LINE, FileEntry, Overlong, unreadable
from stream.ingest.loose_json import MAX_PUNCTUATION, check_bundle, punctuation
from stream.ingest.messages import is_message

MAX_DOCUMENT_LENGTH = 256 * 1024 * 1024

_GAP = re.compile(r"[\s,]*")
_COMMENT = re.compile(r"[ \t]*(#|//|```)")
_MEMBER = re.compile(r'\s*("[^"]*"\s*:|})')
_WRAPPER = re.compile(r'"(episodes|data|records|items|labels)"\s*:\s*(?=\[\s*\{)')
_OWN_FIELDS = {"id", "content", "embedding", "trace", "messages", "role"}
_raw_decode = json.JSONDecoder(strict=False).raw_decode


def json_entries(lines: Iterator[str]) -> Iterator[FileEntry]:
    lines = ("\n" if _COMMENT.match(line) else line for line in lines)
    line, head = _next_text(lines)
    first = line.strip()
    if isinstance(line, Overlong):
        whole = first.startswith("[") or _list_start(first, 0) is not None
    elif first.startswith("{") and first.endswith("}"):
        whole = _wrapped_list(first, 0) is not None
    else:
        second, following = _next_text(lines)
        whole, head = _opens_document(first, second), chain(head, following)
    return (_document if whole else _by_line)(chain(head, lines))


def _opens_document(first: str, second: str) -> bool:
    """Return whether two lines start a JSON document, and not JSON Lines with a list or a fault first."""
    if first.startswith("["):
        return not (first.endswith("]") and second.strip())
    return first.startswith("{") and (bool(_MEMBER.match(second)) or first.endswith("["))


def _next_text(lines: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the next line that is not blank, and the lines that were consumed to reach it."""
    blanks, line = next(((number, line) for number, line in enumerate(lines) if line.strip()), (0, ""))
    return line, chain(repeat("\n", blanks), [line])


def _by_line(lines: Iterator[str]) -> Iterator[FileEntry]:
    for number, line in enumerate(lines, 1):
        if isinstance(line, Overlong):
            problem = f"the line has over {LONGEST_LINE:,} characters; write one episode a line"
            yield FileEntry(number, line, RejectedError("too_large", problem))
        elif text := line.strip().strip("\x1a\x1e").removesuffix(","):
            yield FileEntry(number, text)


def _document(lines: Iterable[str]) -> Iterator[FileEntry]:
    text, length = io.StringIO(newline=""), 0
    for piece in chain.from_iterable(getattr(line, "pieces", (line,)) for line in lines):
        if (length := length + text.write(piece)) > MAX_DOCUMENT_LENGTH:
            problem = f"the JSON has over {MAX_DOCUMENT_LENGTH:,} characters; save it as JSON Lines"
            yield unreadable(1, RejectedError("too_large", problem))
            return
    document = _Document(text.getvalue().rstrip("\x1a"))
    text.close()
    yield from document.entries()


class _Document:
    """Walks a JSON document's top level, so that each record keeps its line and its bytes."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._at = self._counted_to = 0
        self._line = 1
        self._items = count(1)

    def entries(self) -> Iterator[FileEntry]:
        try:
            while self._skip_gap():
                yield from self._top_level_value()
        except json.JSONDecodeError as error:
            yield self._fault(
                error.pos, f"{error.msg.removesuffix(' at')} (column {error.colno}); fix the JSON"
            )
        except RejectedError as error:
            yield self._fault(self._at, str(error), error.cause)
        except (ValueError, RecursionError):
            yield self._fault(self._at, "a number is too long or the nesting too deep; fix the JSON")

    def _top_level_value(self) -> Iterator[FileEntry]:
        start = self._at
        if self._text[start] == "[" and not _is_transcript(self._text, start):
            yield from self._array(start)
        elif (inner := _wrapped_list(self._text, start)) is not None:
            yield from self._array(inner)
            self._at = _decode_at(self._text, self._at, opening='{"":0')[1]
        else:
            self._at = _decode_at(self._text, start)[1]
            yield FileEntry(self._line_at(start), self._text[start : self._at])

    def _array(self, start: int) -> Iterator[FileEntry]:
        self._at = start + 1
        while self._skip_gap() != "]":
            start, self._at = self._at, _decode_at(self._text, self._at)[1]
            yield FileEntry(self._line_at(start), self._text[start : self._at], item=next(self._items))
        self._at += 1

    def _skip_gap(self) -> str:
        """Skip spaces and commas. Return the next character, or an empty string at the end."""
        gap = _GAP.match(self._text, self._at)
        self._at = gap.end() if gap else self._at
        return self._text[self._at : self._at + 1]

    def _line_at(self, position: int) -> int:
        feeds, returns, both = (
            self._text.count(end, self._counted_to, position) for end in ("\n", "\r", "\r\n")
        )
        self._line += feeds + returns - both
        self._counted_to = position
        return self._line

    def _fault(self, position: int, problem: str, cause: str = "invalid_json") -> FileEntry:
        rest = self._text[self._at : self._at + LONGEST_LINE]
        return unreadable(self._line_at(position), RejectedError(cause, problem), rest)


def _decode_at(text: str, start: int, opening: str = "") -> tuple[Any, int]:
    """Parse one value, and return it with its end. A growing window bounds what the parser can build."""
    length, fault_at = 2048, None
    while True:
        window = opening + text[start : start + length]
        check_bundle(punctuation(window), 2 * MAX_PUNCTUATION, "brackets and commas")
        try:
            value, end = _raw_decode(window)
        except json.JSONDecodeError as error:
            is_real = error.pos == fault_at and not error.msg.startswith("Unterminated")
            if is_real or start + length >= len(text):
                raise json.JSONDecodeError(error.msg, text, start + error.pos - len(opening)) from None
            length, fault_at = 2 * length, error.pos
        else:
            return value, start + end - len(opening)


def _is_transcript(text: str, start: int) -> bool:
    """Return whether a list holds bare chat messages, and so is one record, as it is over HTTP.

    A list in which each message is a plain episode is not a transcript.
    """

    def is_bare(value: Any) -> bool:
        if not is_message(value) or value.keys() & {"agent_id", "session_id", "tenant", "trace"}:
            return False
        return "id" not in value or "role" not in value or bool(value.keys() & {"parts", "type"})

    try:
        opening = _GAP.match(text, start + 1)
        if not opening or not is_bare(_decode_at(text, opening.end())[0]):
            return False
        messages = _decode_at(text, start)[0]
    except ValueError:
        return False
    found = [each for each in map(format_of, messages) if each]
    return all(map(is_bare, messages)) and bool(found) and all(each.general for each in found)


def _wrapped_list(text: str, start: int) -> int | None:
    """Return where the list starts in an export such as {"episodes": [...]}, or None."""
    try:
        outer, end = _decode_at(text, start)
    except RejectedError:  # too large to be one record
        return _list_start(text, start)
    except (ValueError, RecursionError):
        return None
    if not isinstance(outer, dict) or outer.keys() & _OWN_FIELDS or format_of(outer):
        return None
    return _list_start(text, start, end)


def _list_start(text: str, start: int, end: int | None = None) -> int | None:
    found = _WRAPPER.search(text, start, end or start + 100_000)
    with suppress(ValueError, RecursionError):
        # What stands before the list closes into an object only if the list is at the top level.
        if (
            found
            and text[start] == "{"
            and not json.loads(text[start : found.end()] + "0}").keys() & _OWN_FIELDS
        ):
            return found.end()
    return None
