"""Records from JSON Lines, JSON, CSV or protobuf files, gzipped or not."""

import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from gzip import BadGzipFile
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from stream.errors import RejectedError, SurpriseError
from stream.ingest.adapters import Reading, Unpacked, is_protobuf
from stream.ingest.files.csv_rows import csv_entries
from stream.ingest.files.fields import FieldNames, Translator
from stream.ingest.files.json_values import json_entries
from stream.ingest.files.text import (
    FileEntry,
    first_lines,
    open_bytes,
    open_lines,
    source_name,
    unreadable,
    waiting_test,
)
from stream.ingest.files.values import DateOrder, DateReader
from stream.ingest.loose_json import MAX_BUNDLE_BYTES
from stream.ingest.records import finish, unpack

_JSON_SUFFIXES = {".json", ".jsonl", ".ndjson", ".traj"}
_CSV_SUFFIXES = {".csv", ".tsv"}
# Hidden files, and what Claude Code keeps beside its logs.
_BESIDE_LOGS = re.compile(r"(?:^|/)(?:\.|tool-results/|sessions-index\.json$)|\.meta\.json$")
_LINES_SNIFFED = 20


@dataclass(frozen=True)
class FileOptions:
    mapping: Mapping[str, str] = field(default_factory=dict)  # our field to the file's
    date_order: DateOrder | None = None
    encoding: str | None = None


class FileRecord(NamedTuple):
    line: int
    raw: bytes  # JSON or protobuf, unless there is an error
    error: RejectedError | None = None
    item: int = 0  # from 1, in a JSON array, whose items may share a line
    then_pause: bool = False  # it came by a pipe that has no more for now, so do not hold it back
    reading: Reading | None = None  # shared by the records of one file
    source: str = ""  # the file's name
    held: bool = False  # a format held it back until the end of the file
    name: str = ""  # its position, where the line or the item would not be unique

    @property
    def position(self) -> str:
        return self.name or (f"item-{self.item}" if self.item else f"line-{self.line}")

    def unpack(self) -> Sequence[Unpacked]:
        """Return the record's episodes. Call it once each, in order, as lines may refer to earlier ones."""
        found = [(self.error, self.raw, "")] if self.error else unpack(self.raw, self.position, self.reading)
        if self.reading:
            self.reading.unpacked += len(found)
        return found

    def part(self, raw: bytes | None) -> "FileRecord":
        """Return a record for one episode, so that rejecting it does not copy a whole transcript."""
        return self if raw is self.raw else self._replace(raw=raw or b"")


def read_records(
    paths: Path | Sequence[Path],
    options: FileOptions | None = None,
    remark: Callable[[str], None] | None = None,
    reading: Reading | None = None,
) -> Iterator[FileRecord]:
    """Read files and folders one after another, as one run of records. `-` is standard input.

    `remark` is told of all that was not read. Raise SurpriseError at the end if everything was skipped.
    """
    paths = [paths] if isinstance(paths, Path) else paths
    options, remark, reading = options or FileOptions(), remark or (lambda _: None), reading or Reading()
    record = FileRecord(1, b"")
    for number, path in enumerate(chain.from_iterable(map(_files_of, paths)), 1):
        for record in _records(path, options, remark, reading):
            yield record if number == 1 else record._replace(name=f"file-{number}-{record.position}")
    for found, plain, name in finish(reading):
        error = found if isinstance(found, RejectedError) else None
        yield record._replace(raw=plain or b"", error=error, held=True, name=name)
    if reading.formats and not reading.unpacked:
        sources, formats = ", ".join(map(source_name, paths)), " and ".join(reading.formats)
        skipped = passed_over(reading)
        why = f"All that it holds is passed over: {skipped}" if skipped else "Its records are empty"
        raise SurpriseError(f"{sources} is read as {formats} and gives no episode. {why}.")
    if +reading.skipped:
        remark(f"Passed over: {passed_over(reading)}.")


def _files_of(path: Path) -> list[Path]:
    """Return the JSON and CSV files below a folder, in the order of their paths. A file stands for itself."""
    if not path.is_dir():
        return [path]
    found = sorted(each for each in path.rglob("*") if is_read_from(path, each) and each.is_file())
    if not found:
        raise SurpriseError(f"the folder {path} has no JSON or CSV file; name the files themselves")
    return found


def is_read_from(folder: Path, file: Path) -> bool:
    return (
        file.is_relative_to(folder)
        and _suffix(file) in _JSON_SUFFIXES | _CSV_SUFFIXES
        and not _BESIDE_LOGS.search(file.relative_to(folder).as_posix())
    )


def _suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _records(
    path: Path, options: FileOptions, remark: Callable[[str], None], reading: Reading
) -> Iterator[FileRecord]:
    names, source = FieldNames(options.mapping), source_name(path)
    translator = Translator(names, DateReader(options.date_order, lambda: _all_times(path, options)))
    entry, waits = None, waiting_test(path)
    for entry in _entries(path, options, names):
        if isinstance(entry, bytes):
            yield FileRecord(1, entry, reading=reading, source=source)
        else:
            yield FileRecord(entry.line, *translator.translate(entry), entry.item, waits(), reading, source)
    for message in names.remarks() if entry else [f"{source} holds no records."]:
        remark(message)


def passed_over(reading: Reading) -> str:
    return ", ".join(
        f"{kind.replace('_', ' ')} ({count:,})" for kind, count in (+reading.skipped).most_common()
    )


def _entries(path: Path, options: FileOptions, names: FieldNames) -> Iterator[FileEntry | bytes]:
    """Yield a file's entries. A protobuf file is one record, which is yielded as bytes."""
    line = 0
    try:
        with open_bytes(path) as stream:
            if is_protobuf(stream.peek(512)):
                yield stream.read(MAX_BUNDLE_BYTES + 1)
                return
            with open_lines(stream, options.encoding) as lines:
                is_json, lines = _sniff(path, lines)
                for entry in json_entries(lines) if is_json else csv_entries(lines, names, source_name(path)):
                    line = entry.line
                    yield entry
    except (EOFError, BadGzipFile, zlib.error, UnicodeError) as error:
        problem = f"the file is damaged or cut short ({error}); copy or export it again"
        yield unreadable(line + 1, RejectedError("invalid_json", problem))


def _sniff(path: Path, lines: Iterator[str]) -> tuple[bool, Iterator[str]]:
    """Return whether a file is JSON, and its lines. A pipe of JSON Lines need not send a second line."""
    if (suffix := _suffix(path)) in _JSON_SUFFIXES:
        return True, lines
    openings = ('{"', "[{") if suffix in _CSV_SUFFIXES else ("{", "[")
    head: list[str] = []
    for line in first_lines(lines, 1 if suffix in _CSV_SUFFIXES else _LINES_SNIFFED):
        if line.startswith('{"') or (line.lstrip().startswith(openings) and not "".join(head).strip()):
            return True, chain(head, [line], lines)
        head.append(line)
    return False, chain(head, lines)


def _all_times(path: Path, options: FileOptions) -> Iterator[str]:
    """Reread a file for its times, to learn whether days or months come first. A pipe yields none."""
    if str(path) == "-" or not path.is_file():
        return
    names = FieldNames(options.mapping)
    for entry in _entries(path, options, names):
        with suppress(ValueError, RecursionError):
            fields = entry.fields() if isinstance(entry, FileEntry) else {}
            yield from (str(value) for name, value in names.resolve(fields) if name == "created_at")
