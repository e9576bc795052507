"""Tables, messages and progress. Users' text never acts as markup or as an escape code."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec
import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Column, Table
from rich.text import Text

from stream.schema.outputs import Scored
from stream.text.excerpts import excerpt

out = Console(highlight=False)
err = Console(stderr=True, highlight=False)

# Control characters but the line feed, and those that reverse the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_Item = TypeVar("_Item")


def plain(value: Any, style: str = "") -> Text:
    return Text(_UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(value)), style)


def tell(message: str) -> None:
    """Print a message on standard error, which leaves standard output to the results."""
    err.print(plain(message), soft_wrap=True)


def complain(message: str) -> None:
    err.print(plain(message, "red"), soft_wrap=True)


def print_lines(records: Iterable[Any]) -> None:
    """Print JSON Lines at once, since a program may be waiting for them."""
    sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(records))
    sys.stdout.buffer.flush()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    columns = [Column(header, overflow="fold") for header in headers]
    table = Table(*columns, title=title and plain(title, "bold"), title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    out.print(table)


def print_scored(episodes: Iterable[Scored], title: str | None = None, *, header: bool = True) -> None:
    """Print scored episodes with fixed column widths, so that successive batches line up."""
    table = Table(
        Column("when (UTC)", width=11, no_wrap=True),
        Column("agent", width=13, overflow="fold"),
        Column("surprise", width=8, justify="right"),
        Column("novelty", width=7, justify="right"),
        Column("episode", ratio=1, overflow="fold"),
        title=title and plain(title, "bold"),
        title_justify="left",
        show_header=header,
        box=None,
        expand=True,
    )
    for episode in episodes:
        what = plain(excerpt(episode.content or f"({episode.id})", 160))
        if episode.key_moment:
            what.append("\n").append(plain(episode.reason, "dim"))
        table.add_row(
            f"{episode.created_at:%m-%d %H:%M}",
            plain(episode.agent_id),
            Text(f"{episode.surprise:.2f}", "bold yellow" if episode.key_moment else ""),
            f"{episode.novelty_score:.2f}",
            what,
        )
    out.print(table)


@contextmanager
def progress_bar(*, shown: bool = True) -> Iterator[Progress]:
    """Show a progress bar on standard error, if that is a terminal."""
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TextColumn("{task.completed:,.0f}"),
        TimeElapsedColumn(),
        console=err,
        transient=True,
        redirect_stdout=False,
        disable=not (shown and err.is_terminal),
    ) as progress:
        yield progress


def counted(progress: Progress, items: Iterable[_Item], description: str) -> Iterator[_Item]:
    task = progress.add_task(description, total=None)
    for count, item in enumerate(items, 1):
        if count % 64 == 0:
            progress.update(task, completed=count)
        yield item


def confirm(question: str, already_confirmed: bool) -> None:
    """Ask for confirmation, but only on a terminal, so that scripts are never asked."""
    if not already_confirmed and sys.stdin.isatty():
        typer.confirm(plain(question).plain, abort=True, err=True)
