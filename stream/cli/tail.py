"""The `tail` command."""

import sys
from collections.abc import Callable
from contextlib import aclosing, suppress
from typing import Annotated

import typer

from stream.client import Client
from stream.flags import name_option
from stream.runtime.outages import run_command
from stream.schema.episode import normal_name
from stream.schema.outputs import Scored
from stream.settings import Settings
from stream.terminal import print_lines, print_scored, tell


def tail(
    settings: Settings,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the oldest episode that Kafka has.")
    ] = False,
    tenant: Annotated[str | None, name_option(help="Show only this tenant's episodes.")] = None,
    agent_id: Annotated[str | None, name_option(help="Show only this agent's episodes.")] = None,
    min_surprise: Annotated[
        float,
        typer.Option(min=0, max=1, help="Show only episodes with this much surprise. Key moments have 0.7."),
    ] = 0,
    limit: Annotated[
        int | None, typer.Option("--limit", "-n", min=1, help="Exit after this many episodes.")
    ] = None,
) -> None:
    def wanted(each: Scored) -> bool:
        return (
            tenant in (None, normal_name(each.tenant))
            and agent_id in (None, normal_name(each.agent_id))
            and each.surprise >= min_surprise
        )

    with suppress(KeyboardInterrupt):
        run_command(_print_scored(settings, from_start, wanted, limit))


async def _print_scored(
    settings: Settings, from_start: bool, wanted: Callable[[Scored], bool], limit: int | None
) -> None:
    shown = 0
    async with Client(settings) as client, aclosing(client.scored(from_start=from_start)) as episodes:
        tell("Watching scored episodes; Ctrl-C stops.")
        async for episode in episodes:
            if not wanted(episode):
                continue
            if sys.stdout.isatty():
                print_scored([episode], header=not shown)
            else:
                print_lines([episode])
            if (shown := shown + 1) == limit:
                return
