"""Records from a file: JSON Lines, JSON or CSV, gzipped or not, as people and their tools save them."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from gzip import BadGzipFile
from itertools import chain, islice
from pathlib import Path

from stream.errors import RejectedError
from stream.formats.files.csv_rows import csv_entries
from stream.formats.files.dates import DateReader
from stream.formats.files.json_values import json_entries
from stream.formats.files.names import FieldNames
from stream.formats.files.record import Entry, FileOptions, FileRecord, unreadable
from stream.formats.files.text import open_lines, source_name, waiting_test
from stream.formats.files.translation import Translator

__all__ = ["FileOptions", "FileRecord", "read_records"]

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
_CSV_SUFFIXES = {".csv", ".tsv"}
_LINES_SNIFFED = 20


def read_records(
    path: Path, options: FileOptions | None = None, remark: Callable[[str], None] | None = None
) -> Iterator[FileRecord]:
    """`-` is standard input. At the end, `remark` is told of fields that were not read or not found."""
    options = options or FileOptions()
    names = FieldNames(options.mapping)
    translator = Translator(names, DateReader(options.date_order, lambda: _all_times(path, options)))
    entry, waits = None, waiting_test(path)
    for entry in _entries(path, options, names):
        record = translator.translate(entry)
        yield record._replace(then_pause=True) if waits() else record
    if remark:
        for message in names.remarks() if entry else [f"{source_name(path)} holds no records."]:
            remark(message)


def _entries(path: Path, options: FileOptions, names: FieldNames) -> Iterator[Entry]:
    line = 0
    try:
        with open_lines(path, options.encoding) as lines:
            is_json, lines = _sniff(path, lines)
            for entry in json_entries(lines) if is_json else csv_entries(lines, names, source_name(path)):
                line = entry.line
                yield entry
    except (EOFError, BadGzipFile, zlib.error, UnicodeError) as error:
        problem = f"the file is damaged or cut short ({error}); copy or export it again"
        yield unreadable(line + 1, RejectedError("invalid_json", problem))


def _sniff(path: Path, lines: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Whether it is JSON. A pipe of JSON Lines is not kept waiting for a second line."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _JSON_SUFFIXES:
        return True, lines
    openings = ('{"', "[{") if suffix in _CSV_SUFFIXES else ("{", "[")
    head: list[str] = []
    for line in islice(lines, 1 if suffix in _CSV_SUFFIXES else _LINES_SNIFFED):
        if line.startswith('{"') or (line.lstrip().startswith(openings) and not "".join(head).strip()):
            return True, chain(head, [line], lines)
        head.append(line)
    return False, chain(head, lines)


def _all_times(path: Path, options: FileOptions) -> Iterator[str]:
    """A second pass, for the date that shows whether days or months come first. A pipe allows none."""
    if str(path) == "-" or not path.is_file():
        return
    names = FieldNames(options.mapping)
    for entry in _entries(path, options, names):
        with suppress(ValueError, RecursionError):
            yield from (str(value) for name, value in names.resolve(entry.fields()) if name == "created_at")
