"""How commands read files: their flags, the report of bad records, and what `--dry-run` shows."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, BinaryIO, Literal

import msgspec
import typer

from stream.errors import RejectedError, SurpriseError
from stream.flags import with_flags
from stream.ingest.adapters import Reading
from stream.ingest.files import FileOptions, FileRecord, is_read_from, passed_over, read_records
from stream.ingest.files.fields import parse_mapping
from stream.ingest.files.text import source_name
from stream.library.intake import CheckedEpisode, checked_episodes
from stream.schema.outputs import Rejected
from stream.terminal import complain, out, plain, tell
from stream.text.excerpts import excerpt

_PANEL = "Reading the file"
_MOST_SHOWN = 100
_MOST_COUNTED = 10_000
_MOST_NAMED = 8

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


class _DryRun:
    def __init__(self) -> None:
        self.episodes = self.plain = self.undated = 0
        self.counts: dict[str, Counter[str]] = {
            name: Counter() for name in ("tenants", "agents", "users", "sessions", "roles", "failures")
        }
        self.times: list[datetime] = []
        self.examples: dict[str, str] = {}

    def add(self, checked: CheckedEpisode, record: FileRecord) -> None:
        episode, trace = checked.accepted, checked.accepted.trace
        self.episodes += 1
        self.plain += checked.record is record and not record.held
        failures = trace.failed_tools() or (["(no tool)"] if trace.success is False else []) if trace else []
        names: dict[str, Sequence[object]] = {
            "tenants": [episode.tenant],
            "agents": [episode.agent_id],
            "users": [episode.user_id],
            "sessions": [episode.session_id],
            "roles": [episode.role or "(none)"],
            "failures": failures,
        }
        for kind, counter in self.counts.items():
            for name in (str(name) for name in names[kind] if name is not None):
                counter[name if name in counter or len(counter) < _MOST_COUNTED else "(others)"] += 1
        if checked.given.created_at in (None, ""):
            self.undated += 1
        else:
            moments = [*self.times, episode.created_at]
            self.times = [min(moments), max(moments)]
        if (
            episode.content
            and (label := "failure" if failures else episode.role or "text") not in self.examples
        ):
            self.examples[label] = excerpt(episode.content, 160)

    def rows(self, reading: Reading) -> Iterable[tuple[str, str]]:
        yield "format", _listed(reading.formats + Counter({"plain episode": self.plain}))
        yield "episodes", f"{self.episodes:,}"
        yield from ((kind, _listed(counter)) for kind, counter in self.counts.items())
        dated = [" to ".join(f"{each:%Y-%m-%d %H:%M}" for each in self.times) + " UTC"] if self.times else []
        yield "times", "; ".join(dated + ([f"{self.undated:,} have none"] if self.undated else [])) or "none"
        yield "skipped", passed_over(reading) or "nothing"


def show_reading(records: Iterable[FileRecord], reading: Reading, bad: BadRecords) -> None:
    summary = _DryRun()
    for record in records:
        for checked in checked_episodes(record, bad.report):
            summary.add(checked, record)
    examples = ((f"first {label}", text) for label, text in summary.examples.items())
    for name, value in [*summary.rows(reading), ("rejected", f"{bad.count:,}"), *examples]:
        out.print(plain(f"{name:<16}", "bold") + plain(value.replace("\n", " ")), soft_wrap=True)


def _listed(counter: Counter[str]) -> str:
    named = ", ".join(f"{name[:60]} ({count:,})" for name, count in counter.most_common(_MOST_NAMED))
    more = f" and {len(counter) - _MOST_NAMED:,} more" if len(counter) > _MOST_NAMED else ""
    return named + more or "none"
