"""A file's columns and keys as an episode's fields, in the JSON that Kafka and HTTP take."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import msgspec

from stream.errors import RejectedError, SurpriseError
from stream.ingest.adapters import format_of
from stream.ingest.files.text import FileEntry
from stream.ingest.files.values import DateReader, is_blank, read_value
from stream.ingest.loose_json import plain_json
from stream.schema.episode import Emotions, Episode, Trace
from stream.schema.times import parse_time

_FIELDS = [
    *Episode.__struct_fields__,
    *(f"trace.{name}" for name in Trace.__struct_fields__),
    *(f"emotional_8d.{name}" for name in Emotions.__struct_fields__),
    "somatic_7d.valence",
    "somatic_7d.arousal",
    "messages",  # of a transcript
    "surprising",  # of a label
]
_OPEN_OBJECT = re.compile(r"(metadata|somatic_7d|trace\.tool_results)\.(.+)", re.IGNORECASE)
_MOST_REMARKED = 8

_NOT_TEXT = "the record is not UTF-8; save the file as UTF-8, or name its encoding, as in --encoding cp1252"
_OBJECTS = ("trace", "somatic_7d", "emotional_8d", "trace.tool_results")


def _folded(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


_BY_FOLDED = {_folded(field): field for field in _FIELDS}


@lru_cache(maxsize=4096)
def field_named(name: str) -> str | None:
    """Return the field that a name means, such as `agent_id` for `Agent ID` or `agentId`."""
    inner = _OPEN_OBJECT.fullmatch(name.strip())
    return _BY_FOLDED.get(_folded(name)) or (inner and f"{inner[1].lower()}.{inner[2]}")


def is_substance(field: str) -> bool:
    return field.partition(".")[0] in ("content", "embedding", "trace", "messages", "surprising")


def parse_mapping(assignments: Iterable[str]) -> dict[str, str]:
    """Parse the FIELD=SOURCE assignments that --map takes."""
    mapping = {}
    for assignment in assignments:
        ours, _, theirs = (part.strip() for part in assignment.partition("="))
        if not ours or not theirs:
            raise SurpriseError(f"--map takes FIELD=SOURCE, such as content=text, not {assignment!r}")
        if not (field := field_named(ours)):
            close = get_close_matches(ours, _FIELDS, 1)
            meant = (
                f"{theirs}={ours}" if field_named(theirs) else f"{close[0] if close else 'content'}={theirs}"
            )
            raise SurpriseError(f"--map: an episode has no field {ours!r}; write ours first, as in {meant}")
        mapping[field] = theirs
    return mapping


class FieldNames:
    """Maps a file's names to fields. A name given to --map stands only for its mapped fields."""

    def __init__(self, mapping: Mapping[str, str]) -> None:
        self.mapping = mapping
        self._sources = {_same(source) for source in mapping.values()}
        self._not_found = dict.fromkeys(mapping.values())
        self._not_read: dict[str, None] = {}
        self.title_lines = 0
        self.fields_of = lru_cache(maxsize=4096)(self._fields_of)

    def _fields_of(self, name: str) -> list[str]:
        if _same(name) in self._sources:
            return [field for field, source in self.mapping.items() if _same(source) == _same(name)]
        field = field_named(name)
        return [field] if field and field not in self.mapping else []

    def check_columns(self, columns: list[str], where: str) -> None:
        column_of: dict[str, str] = {}
        for column in columns:
            for field in self.fields_of(column):
                if field in column_of:
                    both = _listed([column_of[field], column])
                    raise SurpriseError(f"{where}: two columns are {field} ({both}); rename one")
                column_of[field] = column
        for field, source in self.mapping.items():
            if field not in column_of:
                raise SurpriseError(
                    f"{where}: --map names no column {source!r}; there are {_listed(columns)}"
                )
        self._not_found.clear()

    def resolve(self, record: Mapping[str, Any], *, known_format: bool = False) -> Iterator[tuple[str, Any]]:
        """Yield our fields with their values. A key that is spelt as ours beats one that resembles it."""
        for key, value in record.items():
            if not self.fields_of(key):
                if not known_format and "surprising" not in record:
                    self._note_unread(key)
                continue
            field = None if _same(key) in self._sources else field_named(key)
            if field and (key == field or record.get(field) is None):
                yield field, value
        yield from self.mapped(record)

    def mapped(self, record: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for field, source in self.mapping.items():
            if (value := _look_up(record, source)) is not None:
                self._not_found.pop(source, None)
                yield field, value

    def remarks(self) -> Iterator[str]:
        if self.title_lines:
            yield f"The header is on line {self.title_lines + 1}; the lines above it were not read."
        if self._not_found:
            yield f"No record has {_listed(self._not_found)}, which --map names."
        if self._not_read:
            yield f"Not read: {_listed(self._not_read)}. To read one, add --map FIELD=SOURCE."

    def _note_unread(self, key: str) -> None:
        holds_source = any(source.startswith(f"{_same(key)}.") for source in self._sources)
        if len(self._not_read) <= _MOST_REMARKED and not holds_source:
            self._not_read[key] = None


@lru_cache(maxsize=4096)
def _same(name: str) -> str:
    return name.strip().casefold()


def _look_up(value: Any, path: str) -> Any:
    """Look up `path` as a key, or else as a path with dots."""
    if not isinstance(value, Mapping):
        return None
    if path in value:
        return value[path]
    keys = {_same(key): key for key in value}
    if _same(path) in keys:
        return value[keys[_same(path)]]
    first, dot, rest = _same(path).partition(".")
    return _look_up(value[keys[first]], rest) if dot and first in keys else None


def _listed(names: Iterable[str]) -> str:
    shown = [f"{name!r:.40}" for name in names]
    return ", ".join(shown[:_MOST_REMARKED]) + (" and more" if len(shown) > _MOST_REMARKED else "")


class _Exact(Episode, forbid_unknown_fields=True):
    """A record that decodes as this type needs no translation."""


_decode_exact = msgspec.json.Decoder(_Exact).decode


class Translator:
    def __init__(self, names: FieldNames, dates: DateReader) -> None:
        self._names = names
        self._dates = dates

    def translate(self, entry: FileEntry) -> tuple[bytes, RejectedError | None]:
        try:
            raw, error = entry.text.encode(), entry.error
        except UnicodeEncodeError:
            raw, error = entry.text.encode(errors="surrogateescape"), RejectedError("invalid_json", _NOT_TEXT)
        if not error and (entry.cells is not None or self._names.mapping or not _is_exact(raw)):
            try:
                raw = self._rewritten(entry) or raw
            except RejectedError as refusal:
                error = refusal
        return raw, error

    def _rewritten(self, entry: FileEntry) -> bytes | None:
        """Return the translated JSON, or None to leave the record for the decoder to accept or reject."""
        try:
            given = entry.fields()
        except (ValueError, RecursionError):
            return None
        found = format_of(given) if entry.cells is None else None
        if found and not found.general and not any(map(is_substance, self._names.mapping)):
            # A program's log has names of its own, so only what --map names is added to it.
            episode, resolved = dict(given), self._names.mapped(given)
        else:
            kept = [key for key in given if not (field_named(key) or self._names.fields_of(key))]
            episode = {key: given[key] for key in kept} if entry.cells is None else {}
            resolved = self._names.resolve(given, known_format=found is not None)
        # An object goes before its parts.
        for field, value in sorted(resolved, key=lambda pair: pair[0].count(".")):
            _put(episode, field, self._value(field, value))
        if entry.cells is None and episode == given:
            return None
        try:
            return plain_json(episode)
        except RecursionError:
            raise RejectedError("too_large", "the record is nested too deeply; flatten it") from None

    def _value(self, field: str, value: Any) -> Any:
        if isinstance(value, str) and field == "created_at":
            return None if is_blank(value) else self._dates.read(value)
        if isinstance(value, str):
            value = read_value(field, value)
        if isinstance(value, dict) and field in _OBJECTS:
            return {key: self._value(f"{field}.{key}", inner) for key, inner in value.items()}
        return value


def _is_exact(raw: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        given = _decode_exact(raw).created_at
        return not isinstance(given, str) or (not given.isdigit() and bool(parse_time(given)))
    return False


def _put(episode: dict[str, Any], field: str, value: Any) -> None:
    *parents, last = field.split(".", 2 if field.startswith("trace.") else 1)
    if parents and value is None:
        return
    for parent in parents:
        if not isinstance(episode.get(parent), dict):
            episode[parent] = {}
        episode = episode[parent]
    episode[last] = value
