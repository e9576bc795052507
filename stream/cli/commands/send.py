from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream.cli.app import STREAM, app, with_settings
from stream.cli.terminal import counted, progress_bar, tell
from stream.errors import RejectedError
from stream.settings import Settings

if TYPE_CHECKING:
    from stream.cli.bad_records import BadRecords
    from stream.formats.files import FileRecord


@app.command(rich_help_panel=STREAM)
@with_settings
def send(
    settings: Settings, file: Annotated[Path, typer.Argument(help="Episodes; - is standard input.")]
) -> None:
    """Publish a file's episodes. Exits with 1 if any record could not be read."""
    from stream.cli.bad_records import BadRecords
    from stream.formats.files import read_records
    from stream.services.outages import run_command

    bad = BadRecords(file)
    with progress_bar() as progress:
        sent = run_command(_send(settings, counted(progress, read_records(file), "Sending"), bad))
    tell(f"Sent {sent:,} to {settings.topic}.")
    bad.fail_if_any()


async def _send(settings: Settings, records: Iterable["FileRecord"], bad: "BadRecords") -> int:
    from stream.events.episode import name_or_default
    from stream.formats.records import unpack
    from stream.kafka.sending import open_sender
    from stream.services.deployment import open_deployment

    sent = 0
    async with (
        open_deployment(settings) as deployment,
        open_sender(settings, deployment.layout.lanes) as sender,
    ):
        for record in records:
            found = [(record.error, None, "")] if record.error else unpack(record.raw, f"line-{record.line}")
            for episode, plain, _ in found:
                if isinstance(episode, RejectedError):
                    bad.report((record, episode))
                else:
                    await sender.send(name_or_default(episode.agent_id), plain)
                    sent += 1
    return sent
