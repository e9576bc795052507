"""The `send` command, with its backfill and its links to the page."""

import heapq
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from math import inf
from typing import Annotated
from urllib.parse import urlencode

import msgspec
import typer
from msgspec.structs import replace

from stream.baselines.active import activate, active_outlines
from stream.cli.files import BadRecords, FilesArgument, read_files, with_file_options
from stream.errors import RejectedError
from stream.ingest.files import FileOptions, FileRecord
from stream.library.intake import checked_episodes
from stream.library.spool import Spool
from stream.library.training import train_records
from stream.runtime.deployment import Deployment, open_deployment, operate
from stream.runtime.kafka.producer import open_sender
from stream.runtime.outages import run_command
from stream.schema.episode import AcceptedEpisode
from stream.scoring.baseline import Baseline
from stream.scoring.engine import Engine
from stream.scoring.training.schedule import (
    FIRST_BASELINE_AFTER,
    is_far_poorer,
    range_start,
)
from stream.settings import Settings
from stream.terminal import counted, progress_bar, tell

_MOST_TENANTS = 3


class PageLinks:
    """Each of the first few tenants gets one link, which opens on the day of its newest episode."""

    def __init__(self) -> None:
        self._newest: dict[str, datetime] = {}
        self._only_agent: dict[str, str | None] = {}

    def add(self, episode: AcceptedEpisode) -> None:
        tenant = episode.tenant
        if tenant in self._newest or len(self._newest) < _MOST_TENANTS:
            self._newest[tenant] = max(episode.created_at, self._newest.get(tenant, episode.created_at))
            if self._only_agent.setdefault(tenant, episode.agent_id) != episode.agent_id:
                self._only_agent[tenant] = None

    def urls(self, page: str) -> Iterator[str]:
        for tenant, newest in self._newest.items():
            query = {"tenant": tenant, "date": newest.date().isoformat(), "tz": "UTC"}
            if agent := self._only_agent[tenant]:
                query["agent_id"] = agent
            yield f"{page}?{urlencode(query)}"


@with_file_options
def send(
    settings: Settings,
    options: FileOptions,
    files: FilesArgument,
    backfill: Annotated[
        bool,
        typer.Option(
            "--backfill",
            help="Treat them as history: train on them, send the oldest first, and reflect on none.",
        ),
    ] = False,
    tenant: Annotated[
        str | None, typer.Option(metavar="NAME", help="The tenant of the episodes that name none.")
    ] = None,
) -> None:
    """It exits with 1 if any record was rejected."""
    bad, links = BadRecords(files[0]), PageLinks()
    records = read_files(files, options)
    if tenant:
        records = _with_tenant(records, tenant)
    if backfill:
        records = prepare_backfill(settings, records, bad)
    with progress_bar() as progress:
        sent = run_command(_send(settings, counted(progress, records, "Sending"), bad, links))
    tell(f"Sent {sent:,} to {settings.topic}.")
    for url in links.urls(settings.local_page) if settings.api_port else ():
        tell(f"See them at {url}")
    bad.fail_if_any()


def _with_tenant(records: Iterable[FileRecord], tenant: str) -> Iterator[FileRecord]:
    """Yield a record for each episode or rejection, since one record may hold a whole transcript."""
    for record in records:
        for found, raw, position in record.unpack():
            part = record._replace(raw=raw or b"", name=position, reading=None)
            if isinstance(found, RejectedError):
                yield part._replace(error=found)
            elif found.tenant in (None, ""):
                yield part._replace(raw=msgspec.json.encode(replace(found, tenant=tenant)))
            else:
                yield part


async def _send(settings: Settings, records: Iterable[FileRecord], bad: BadRecords, links: PageLinks) -> int:
    sent = 0
    async with (
        open_deployment(settings) as deployment,
        open_sender(settings, deployment.layout.partitions) as sender,
    ):
        for record in records:
            for checked in checked_episodes(record, bad.report):
                await sender.send(checked.accepted.agent_id, checked.record.raw)
                links.add(checked.accepted)
                sent += 1
            if record.then_pause:
                await sender.flush()
    return sent


def prepare_backfill(
    settings: Settings, records: Iterable[FileRecord], bad: BadRecords
) -> Iterator[FileRecord]:
    """Return the records marked as backfill, oldest first, once their tenants have a baseline."""
    # An unreachable server should be reported before a long file is read.
    operate(settings, lambda deployment: deployment.index.totals())
    backlog, lines, undated = Spool(), array("q"), 0
    with progress_bar() as progress:
        for record in counted(progress, records, "Reading"):
            for _, given, accepted in checked_episodes(record, bad.report):
                backlog.add(accepted, raw=msgspec.json.encode(replace(given, backfill=True)))
                lines.append(record.line)
                undated += given.created_at in (None, "")
    if undated:
        tell(f"{undated:,} have no created_at, so they count as happening now.")
    _train_first(settings, backlog, lines)
    return _oldest_first(backlog, lines, dict.fromkeys(backlog.counts(), -inf))


def _oldest_first(backlog: Spool, lines: Sequence[int], since: Mapping[str, float]) -> Iterator[FileRecord]:
    """Yield the records of the tenants in `since`, each from its own time on."""
    stored = heapq.merge(*(backlog.stored(tenant, start) for tenant, start in since.items()))
    # They are numbered apart, as the episodes of one transcript share a line.
    return (FileRecord(lines[number - 1], raw, item=item) for item, (_, number, raw) in enumerate(stored, 1))


def _train_first(settings: Settings, backlog: Spool, lines: Sequence[int]) -> None:
    """Train baselines from the file first, or workers would score most of it with a poor one or none."""
    counts = backlog.counts()
    current = operate(settings, lambda deployment: active_outlines(deployment, counts))
    since = {
        tenant: range_start(backlog.days(tenant), settings.training_days)
        for tenant, count in counts.items()
        if _is_improved(current.get(tenant), count)
    }
    if not since:
        return
    with progress_bar() as progress:
        records = counted(progress, _oldest_first(backlog, lines, since), "Training")
        # Workers will reject what training refuses, and there it can be found and sent again.
        trained = train_records(Engine(settings), records, (), None, lambda _: None, current)
    operate(settings, lambda deployment: _activate(deployment, trained.baselines))


def _is_improved(current: Baseline | None, episodes: int) -> bool:
    if episodes < FIRST_BASELINE_AFTER or current is None:
        return episodes >= FIRST_BASELINE_AFTER
    is_larger = episodes > current.episode_count
    return is_larger and (current.provisional or is_far_poorer(current.episode_count, episodes))


async def _activate(deployment: Deployment, baselines: Iterable[Baseline]) -> None:
    for baseline in baselines:
        await deployment.catalog.catch_up()
        current = await deployment.baselines.active(baseline.tenant)
        # With a baseline of another model, the tenant's live episodes would be rejected.
        if current is None or (
            current.space in (None, baseline.space) and _is_improved(current, baseline.episode_count)
        ):
            await activate(deployment, baseline, reason="backfill")
            tell(f"Trained a baseline for {baseline.tenant!r} from {baseline.episode_count:,} episodes.")
