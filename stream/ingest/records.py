"""The episodes in one record, whether it came from Kafka, HTTP or a file."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, islice
from typing import Any

import msgspec

from stream.errors import RejectedError
from stream.ingest.adapters import Reading, Unpacked, adapted, format_of, formats, is_protobuf
from stream.ingest.conversation import SESSION_KEYS, USER_KEYS, aliased_names
from stream.ingest.loose_json import (
    MAX_BUNDLE_BYTES,
    MAX_BUNDLE_ITEMS,
    MAX_FAULTS,
    check_bundle,
    first,
    load_bundle,
    load_json,
    plain_json,
)
from stream.schema.decoding import decode_episode
from stream.schema.episode import Episode

__all__ = ["Reading", "Unpacked", "finish", "unpack"]

# Confluent Schema Registry's framing: a zero byte, then the schema's id in four.
_PREFIX_LENGTH = 5
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[{\]])')
_LINE = re.compile(rb"[^\r\n]+")


def unpack(raw: bytes | None, position: str, reading: Reading | None = None) -> Sequence[Unpacked]:
    """Return a record's episodes and rejections. It never raises for bad input.

    `position` names the record, and is the same each time it is read. Without a `reading`, the record
    stands alone. The result is empty for a record that is only counted in `reading.skipped`.
    """
    found: Episode | RejectedError
    try:
        found = decode_episode(raw)
        is_plain = found.embedding is not None or (found.content and found.trace is not None)
        if is_plain or not _mark_test()(found, raw):
            assert raw
            if found.user_id is None and (
                first(found.metadata, "user_id") is not None or raw.find(b'"userId"') >= 0
            ):
                return (_with_names(found, load_json(raw), raw, position),)
            return ((found, raw, position),)
    except RejectedError as error:
        # A traceback would keep this frame, and so the record, until the next garbage collection.
        found = error.with_traceback(None)
    if not raw or len(raw) > MAX_BUNDLE_BYTES:
        return ((found, raw, position),)
    own = reading or Reading()
    try:
        episodes = _adapt(raw, position, found, own)
        return _bounded(episodes if reading else chain(episodes, finish(own)))
    except RejectedError as error:
        return ((error.with_traceback(None), raw, position),)
    except RecursionError:
        return ((RejectedError("too_large", "the record is nested too deeply; flatten it"), raw, position),)


def finish(reading: Reading) -> Iterator[Unpacked]:
    """Yield the episodes that formats still hold back at the end of a file or a request."""
    for each in formats():
        yield from each.finish(reading)


@cache
def _mark_test() -> Callable[[Episode, Any], bool]:
    """Build the test of whether a valid episode may be of another format. Most records take only this."""
    marks = {mark for each in formats() for mark in each.marks} | {*USER_KEYS, *SESSION_KEYS}
    keys = [(mark, msgspec.Raw, None) for mark in sorted(marks) if "=" not in mark]
    probe = msgspec.defstruct("Probe", keys, gc=False)
    decode, unmarked = msgspec.json.Decoder(probe).decode, probe()
    beside: dict[str, dict[str | None, list[bytes]]] = {"role": {}, "type": {}}
    for pair, _, key in (mark.partition(" ") for mark in marks if "=" in mark):
        field, _, value = pair.partition("=")
        beside[field].setdefault(value, []).append(f'"{key}'.encode())

    def is_marked(episode: Episode, raw: Any) -> bool:
        for key in (*beside["role"].get(episode.role, ()), *beside["type"].get(episode.type, ())):
            if raw.find(key) >= 0:
                return True
        try:
            return bool(decode(raw) != unmarked)
        except ValueError:  # it starts with a byte-order mark
            return True

    return is_marked


def _adapt(raw: bytes, position: str, plain: Episode | RejectedError, reading: Reading) -> Iterable[Unpacked]:
    if raw.startswith(b"\0"):
        return _unpack_prefixed(raw, position, reading)
    document: Any = raw
    if _JSON_START.match(raw) and not is_protobuf(raw):
        try:
            document = load_bundle(raw)
        except RejectedError:
            raise
        except json.JSONDecodeError as error:
            if error.msg == "Extra data" and "\n" not in error.doc[: error.pos].strip():
                return _unpack_lines(raw, position, reading)
            return ((plain, raw, position),)
        except (ValueError, RecursionError):
            return ((plain, raw, position),)
    items = document if isinstance(document, list) else first(document, "data")
    if isinstance(items, list) and items and (found := format_of(items[0])) and not found.general:
        check_bundle(len(items), MAX_BUNDLE_ITEMS, "items")
        return _unpack_each(map(plain_json, items), "item", position, reading)
    if found := format_of(document):
        reading.formats[found.name] += 1
        return found.read(document, position, reading)
    if isinstance(plain, Episode) and isinstance(document, dict):
        return (_with_names(plain, document, raw, position),)
    return ((_explained(plain, document), raw, position),)


def _with_names(plain: Episode, document: dict[str, Any], raw: bytes, position: str) -> Unpacked:
    names = aliased_names(document)
    return adapted(document | names, position) if names else (plain, raw, position)


def _unpack_prefixed(raw: bytes, position: str, reading: Reading) -> Sequence[Unpacked]:
    payload = raw[_PREFIX_LENGTH:]
    if payload.lstrip().startswith((b"{", b"[")):
        return unpack(payload, position, reading)
    reason = "the record has a Schema Registry prefix but no JSON after it; use the JSON Schema serializer"
    raise RejectedError("invalid_json", f"{reason}, not Avro or Protobuf")


def _unpack_lines(raw: bytes, position: str, reading: Reading) -> Iterator[Unpacked]:
    """Read JSON Lines that came as one record, as a file of them is read."""
    lines = [
        line for found in islice(_LINE.finditer(raw), 2 * MAX_BUNDLE_ITEMS) if (line := found[0].strip())
    ]
    if len(lines) < 2:
        raise RejectedError("invalid_json", "more text follows the JSON; send one JSON object a line")
    check_bundle(max(raw.count(b"\n"), raw.count(b"\r")), MAX_BUNDLE_ITEMS, "lines")
    return _unpack_each(lines, "line", position, reading)


def _unpack_each(records: Iterable[bytes], unit: str, position: str, outer: Reading) -> Iterator[Unpacked]:
    check_bundle(outer.depth, 1, "level of lists of records")
    reading = Reading(formats=outer.formats, skipped=outer.skipped, depth=outer.depth + 1)
    for number, raw in enumerate(records, 1):
        for found, plain, name in unpack(raw, f"{position}.{number}", reading):
            if isinstance(found, RejectedError):
                yield RejectedError(found.cause, f"{unit} {number}: {found}"), plain, name
            else:
                yield found, plain, name
    yield from finish(reading)


def _explained(plain: Episode | RejectedError, document: Any) -> Episode | RejectedError:
    """Add the known formats to the rejection of an object that has nothing of an episode in it."""
    if not (isinstance(plain, RejectedError) and plain.cause == "empty" and isinstance(document, dict)):
        return plain
    if not (unknown := [key for key in document if key not in Episode.__struct_fields__]):
        return plain
    keys = ", ".join(f"{key!a:.40}" for key in unknown[:6])
    shapes = "; ".join(each.shape for each in reversed(formats()))
    return RejectedError("empty", f"{plain}. No format has its keys {keys}. Also read: {shapes}")


def _bounded(episodes: Iterable[Unpacked]) -> list[Unpacked]:
    """Collect a record's episodes. Raise RejectedError once their size, count or faults pass a limit."""
    kept: list[Unpacked] = []
    faults: list[RejectedError] = []
    size = 0
    for each in episodes:
        kept.append(each)
        size += len(each[1] or b"")
        check_bundle(size, 2 * MAX_BUNDLE_BYTES, "bytes once unpacked")
        check_bundle(len(kept), 2 * MAX_BUNDLE_ITEMS, "episodes")
        if isinstance(each[0], RejectedError):
            faults.append(each[0])
            if len(faults) > MAX_FAULTS:
                reason = f"over {MAX_FAULTS} parts of the record are invalid, so none was read. The first is"
                raise RejectedError(faults[0].cause, f"{reason} {faults[0]}")
    return kept
