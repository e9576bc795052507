"""The `rejected` commands."""

import heapq
import sys
from collections import Counter
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Annotated

import typer

from stream.admin.rejected import (
    Rejection,
    Selection,
    as_line,
    dismiss,
    read_rejections,
    resend,
    whole_original,
)
from stream.errors import RejectedError, SurpriseError
from stream.flags import Yes, name_option, with_flags, with_settings
from stream.runtime.deployment import Deployment, operate
from stream.schema.times import parse_time
from stream.settings import Settings
from stream.terminal import complain, confirm, print_lines, print_table, tell

group = typer.Typer(no_args_is_help=True)

_ROWS = 20


def _selection(
    cause: Annotated[str | None, typer.Option(help="Only this cause, such as wrong_model.")] = None,
    tenant: Annotated[str | None, name_option(help="Only this tenant's.")] = None,
    agent_id: Annotated[str | None, name_option(help="Only this agent's.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those rejected from then on.")
    ] = None,
) -> Selection:
    try:
        return Selection(cause, tenant, agent_id, parse_time(since).timestamp() if since else None)
    except RejectedError:
        raise SurpriseError(f"--since: {since!r} is not a time such as 2026-01-31T09:00:00Z") from None


_with_selection = with_flags("selection", _selection)


@group.command("list")
@with_settings
@_with_selection
def list_rejected(
    settings: Settings,
    selection: Selection,
    everything: Annotated[bool, typer.Option("--all", help="Also those resent or dismissed.")] = False,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help=f"Only the newest; a table has {_ROWS}.")
    ] = None,
) -> None:
    """Show them: a table on a terminal, JSON Lines when piped."""
    is_table = sys.stdout.isatty()
    most = limit or (_ROWS if is_table else None)
    causes: Counter[str] = Counter()
    newest: list[tuple[int, tuple[int, ...], Rejection]] = []

    async def read(deployment: Deployment) -> None:
        async with aclosing(read_rejections(deployment, selection, with_handled=everything)) as rejections:
            async for each in rejections:
                causes[each.rejected.cause] += 1
                if most is None:
                    print_lines([each.rejected])
                else:
                    keep = heapq.heappush if len(newest) < most else heapq.heappushpop
                    keep(newest, (each.mark.timestamp, each.mark, each))

    operate(settings, read)
    if not is_table:
        print_lines(each.rejected for *_, each in sorted(newest))
    elif newest:
        print_table(["when (UTC)", "whose", "source", "why"], [_row(each) for *_, each in sorted(newest)])
    shown = f"; the newest {len(newest):,} are shown" if 0 < len(newest) < causes.total() else ""
    nothing = "No rejected records" + ("." if selection == Selection() else " match these filters.")
    tell(f"{causes.total():,} rejected ({_by_cause(causes)}){shown}." if causes else nothing)


@group.command()
@with_settings
@_with_selection
def export(settings: Settings, selection: Selection) -> None:
    """Print the originals as JSON Lines, to fix and `send`. Exit with 1 if one could not be printed."""
    counts: Counter[str] = Counter()

    async def write(deployment: Deployment) -> None:
        async with aclosing(read_rejections(deployment, selection)) as rejections:
            async for each in rejections:
                original = await whole_original(deployment, each)
                if original and (line := as_line(each, original)):
                    sys.stdout.buffer.write(line + b"\n")
                    counts["written"] += 1
                elif original or each.rejected.truncated:
                    why = "is not text" if original else "is truncated, and Kafka no longer holds its source"
                    complain(f"{each.position} {why}; `rejected list` has what was kept, in base64")
                    counts["failed"] += 1
                else:
                    counts["empty"] += 1

    operate(settings, write)
    empty = f" Left out {counts['empty']:,} with no value." if counts["empty"] else ""
    tell(f"Exported {counts['written']:,}.{empty}")
    raise typer.Exit(1 if counts["failed"] else 0)


@group.command("resend")
@with_settings
@_with_selection
def resend_rejected(settings: Settings, selection: Selection) -> None:
    """Send them again unchanged, once each. Keep any that would be rejected again, and then exit with 1."""
    result = operate(settings, lambda system: resend(system, selection))
    tell(f"Resent {result.count:,}.")
    if result.unfit:
        complain(
            f"{result.unfit.total():,} would be rejected again ({_by_cause(result.unfit)}); fix the cause, "
            "or `rejected export` them, fix them and `send` them"
        )
    if result.lost:
        complain(f"{result.lost:,} truncated, and Kafka no longer holds the source; ask the producer again")
    raise typer.Exit(1 if result.unfit or result.lost else 0)


@group.command("dismiss")
@with_settings
@_with_selection
def dismiss_rejected(
    settings: Settings,
    selection: Selection,
    yes: Yes = False,
) -> None:
    """Mark them as dealt with, such as after sending fixed copies. Only `list --all` shows them then."""
    confirm("They cannot be exported or resent afterwards. Go on?", yes)
    tell(f"Dismissed {operate(settings, lambda system: dismiss(system, selection)):,}.")


def _row(rejection: Rejection) -> tuple[str, ...]:
    rejected = rejection.rejected
    return (
        f"{datetime.fromtimestamp(rejection.mark.timestamp / 1000, UTC):%m-%d %H:%M}",
        "\n".join(name[:60] for name in (rejected.tenant, rejected.agent_id, rejected.id) if name),
        rejection.position,
        f"{rejected.cause}: {rejected.reason}",
    )


def _by_cause(causes: Counter[str]) -> str:
    return ", ".join(f"{count:,} {cause}" for cause, count in causes.most_common())
