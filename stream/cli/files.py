"""What the commands that read files share: their flags, and the report of bad records."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec
import typer

from stream.errors import RejectedError, SurpriseError
from stream.flags import with_flags
from stream.ingest.adapters import Reading
from stream.ingest.files import FileOptions, FileRecord, is_read_from, read_records
from stream.ingest.files.fields import parse_mapping
from stream.ingest.files.text import source_name
from stream.schema.outputs import Rejected
from stream.terminal import complain, tell

_PANEL = "Reading the file"
_MOST_SHOWN = 100

FilesArgument = Annotated[
    list[Path],
    typer.Argument(
        help="Files or folders of episodes, transcripts, agents' logs or spans; - is standard input."
    ),
]


def _file_options(
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="FIELD=SOURCE",
            help="Read an episode's field from your own column or key, as in content=text. Repeatable.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None,
        typer.Option(
            help="How to read a date like 01/02/2025, if the file does not show it.", rich_help_panel=_PANEL
        ),
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The file's encoding, such as cp1252, if it is not UTF-8.",
            rich_help_panel=_PANEL,
        ),
    ] = None,
) -> FileOptions:
    return FileOptions(parse_mapping(mapping or []), date_order, encoding)


with_file_options = with_flags("options", _file_options)


def read_files(
    paths: list[Path], options: FileOptions, reading: Reading | None = None
) -> Iterator[FileRecord]:
    for path in paths:
        if str(path) != "-":
            path.stat()  # a misspelt name fails now, before any output is overwritten
    return read_records(paths, options, tell, reading)


def check_output(path: Path, others: Iterable[Path | None]) -> None:
    """Refuse to write to a file that the command also reads or writes."""
    for other in filter(None, others):
        if other.resolve() == path.resolve():
            raise SurpriseError(f"{path} is named twice, and writing would overwrite it; choose another name")
        if is_read_from(other.resolve(), path.resolve()):
            raise SurpriseError(f"{path} would be read as a part of the folder {other}; write it elsewhere")


class BadRecords:
    """Names bad records on standard error, and can copy them to a file as rejected records."""

    def __init__(self, source: Path, copies: BinaryIO | None = None) -> None:
        self._source = source_name(source)
        self._copies = copies
        self.count = 0

    def report(self, bad: tuple[FileRecord, RejectedError]) -> None:
        record, error = bad
        source = record.source or self._source
        self.count += 1
        if self.count <= _MOST_SHOWN:
            item = f" item {record.item}:" if record.item else ""
            complain(f"{source}:{record.line}:{item} {error}")
        if self._copies:
            rejected = Rejected(
                topic=source,
                partition=0,
                offset=record.line,
                cause=error.cause,
                reason=str(error),
                original=record.raw,
            )
            self._copies.write(msgspec.json.encode(rejected) + b"\n")

    def fail_if_any(self) -> None:
        if self.count:
            shown = f"; the first {_MOST_SHOWN} are above" if self.count > _MOST_SHOWN else ""
            complain(f"{self.count:,} record{'s were' if self.count > 1 else ' was'} rejected{shown}")
            raise typer.Exit(1)
