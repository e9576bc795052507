"""Erasing the data of a tenant, an agent or a person.

The erasure is recorded in the catalog, so that every reader skips the records that it covers. Then each
feature that stores something deletes its part, through one `erase_*(deployment, erasure)`.
"""

import asyncio
import time
import uuid
from contextlib import suppress
from dataclasses import astuple, dataclass
from math import inf
from typing import Annotated, Any

import typer
from aiokafka.errors import GroupCoordinatorNotAvailableError, ProducerFenced
from msgspec.structs import replace

from stream.admin.repair import input_partitions
from stream.analytics.sink import erase_analytics
from stream.baselines.active import erase_baselines
from stream.errors import SurpriseError
from stream.flags import Yes
from stream.lessons.store import erase_lessons, lessons_covered_by
from stream.runtime.commit import Committer
from stream.runtime.deployment import Deployment, operate
from stream.runtime.kafka.checkpoints import Checkpoints
from stream.runtime.kafka.feedback import erase_labels
from stream.runtime.kafka.producer import open_transactions
from stream.runtime.kafka.topics import DAY_MS, open_admin, readable_configs
from stream.runtime.processor import Batch
from stream.runtime.redis.state_keys import StateKeys
from stream.runtime.redis.table import CursorMovedError, decode_cursor
from stream.schema.episode import DEFAULT_NAME, normal_name, user_name
from stream.schema.internal import Erasure, UserErasure
from stream.services.worker.windows import Windows
from stream.settings import Settings
from stream.terminal import confirm, print_table, tell

_PATIENCE_SECONDS, _POLL_SECONDS = 120, 0.1


@dataclass
class Erased:
    lessons: int
    labels: int
    baselines: int


async def erase(
    deployment: Deployment, tenant: str, agent_id: str | None, user_id: str | None = None
) -> Erased:
    """Apply an erasure everywhere.

    It is safe while services run, and safe to repeat. Episodes published later are scored as new.
    """
    kind = Erasure if user_id is None else UserErasure
    erasure = kind(tenant=tenant, agent_id=agent_id, user_id=user_id, at=inf)
    # They are counted first, since a reflector deletes them as soon as it sees the erasure.
    lessons = await lessons_covered_by(deployment, erasure)
    # The second mark covers what the workers scored before they saw the first.
    for _ in range(2):
        erasure = await _mark(deployment, erasure)
        await _erase_state(deployment, erasure)
    lessons |= await erase_lessons(deployment, erasure)
    labels = await erase_labels(deployment, erasure)
    baselines = await erase_baselines(deployment, erasure)
    # This comes last, so that a database which is down holds up nothing else.
    await erase_analytics(deployment, erasure)
    return Erased(len(lessons), labels, baselines)


async def _mark(deployment: Deployment, erasure: Erasure) -> Erasure:
    """Put the erasure in the catalog, as of now."""
    catalog = deployment.catalog
    input_ends: dict[str, list[int]] = {}
    for partition, held in (await deployment.log.spans(await input_partitions(deployment))).items():
        input_ends.setdefault(partition.topic, []).append(held.end)
    # Erasures are applied in order of time, so this must be the latest, despite clocks and other commands.
    while True:
        erasure = replace(erasure, at=max(time.time(), catalog.erased_through + 0.001), input_ends=input_ends)
        await catalog.put(erasure)
        if catalog.erased_through == erasure.at:
            return erasure


async def _erase_state(deployment: Deployment, erasure: Erasure) -> None:
    """Wait until the workers have applied the erasure to their state, or apply it here if none is running."""
    redis: Any = deployment.redis
    deadline = time.monotonic() + _PATIENCE_SECONDS

    async def has_applied(number: int) -> bool:
        cursor = decode_cursor(await redis.get(StateKeys(deployment.settings, number).cursor))
        return cursor is not None and cursor.erased_through >= erasure.at

    async with open_admin(deployment.settings) as admin:
        while behind := [number for number in deployment.partition_numbers if not await has_applied(number)]:
            if time.monotonic() > deadline:
                raise SurpriseError(
                    f"the workers have not applied the erasure in {_PATIENCE_SECONDS} s; their /readyz says "
                    "why. It is recorded, so run this again once they are ready."
                )
            # A new broker has no coordinator yet, and a worker may start at any moment.
            with suppress(GroupCoordinatorNotAvailableError, CursorMovedError, ProducerFenced):
                (reply,) = await admin.describe_consumer_groups([deployment.name("worker")])
                if not reply.groups[0][5]:  # its members
                    await _stand_in(deployment, behind)
                    continue
            await asyncio.sleep(_POLL_SECONDS)


async def _stand_in(deployment: Deployment, numbers: list[int]) -> None:
    """Own these partitions as a worker would, until nothing but input is left to do."""
    writer = deployment.name("writer", uuid.uuid4().hex)
    store, checkpoints = Checkpoints.of_workers(deployment.settings, deployment.log), {}
    async with open_transactions(deployment.settings, writer) as producer:
        for number in numbers:
            async with store.claim(number, writer) as checkpoint:
                checkpoints[number] = checkpoint
        windows, committer = await Windows.open(deployment, numbers), Committer(store)
        while windows.has_upkeep():
            await windows.upkeep(batch := Batch({}, checkpoints, producer.outbox()))
            if pending := committer.prepare(batch, set(), ()):
                await committer.commit(producer, pending)


async def time_until_gone(deployment: Deployment) -> dict[str, float | None]:
    """Return the days until Kafka deletes the current records of each topic that may hold episode data."""
    topics = deployment.topics
    bookkeeping = topics.progress, topics.catalog, topics.ledger, topics.judging, topics.incidents
    names = [name for name in astuple(topics) if name not in bookkeeping]
    async with open_admin(deployment.settings) as admin:
        configs = await readable_configs(admin, names)
    return {name: _days_kept(configs.get(name, {})) for name in names}


def _days_kept(config: dict[str, str]) -> float | None:
    # Kafka deletes and compacts only closed segments.
    limit = "max.compaction.lag.ms" if config.get("cleanup.policy") == "compact" else "retention.ms"
    # A hosted broker need not report these.
    wait, segment = int(config.get(limit) or -1), int(config.get("segment.ms") or 0)
    return round((wait + segment) / DAY_MS, 1) if 0 <= wait < 2**62 else None


def erase_command(
    settings: Settings,
    tenant: Annotated[str | None, typer.Option(help="Alone, erases it all. Unset is `default`.")] = None,
    agent_id: Annotated[str | None, typer.Option(help="Only this agent.")] = None,
    user_id: Annotated[
        str | None, typer.Option(help="Only this person, with every agent unless one is named.")
    ] = None,
    yes: Yes = False,
) -> None:
    """Their memories, analytics, labels, exemplars and lessons go."""
    if "" in (tenant, agent_id, user_id) or not (tenant or agent_id or user_id):
        raise SurpriseError("name what to erase with --tenant, --agent-id or --user-id; none may be empty")
    tenant, agent_id = normal_name(tenant or DEFAULT_NAME), agent_id and normal_name(agent_id)
    user_id = user_name(user_id) or user_id
    narrowed = [f"{kind} {name!r}" for kind, name in (("user", user_id), ("agent", agent_id)) if name]
    subject = " of ".join([*(narrowed or ["all"]), f"tenant {tenant!r}"])
    confirm(f"Erase {subject}? This cannot be undone.", yes)

    async def act(deployment: Deployment) -> None:
        known = tenant in await deployment.index.totals() or tenant in deployment.catalog.activations
        erased = await erase(deployment, tenant, agent_id, user_id)
        tell(
            f"Erased {subject}: memories, windows, analytics and exemplars, "
            f"{erased.lessons:,} lessons, "
            f"{erased.labels:,} labels and {erased.baselines:,} earlier baselines."
            + ("" if known else " No episode of that tenant was known, so check the spelling.")
        )
        if user_id:
            tell("What release 0.1 stored names no user, and goes only when its agent or tenant is erased.")
        remains = await time_until_gone(deployment)
        print_table(
            ["topic", "Kafka deletes them within"],
            [
                (topic, "no stated limit" if days is None else f"{days:g} days")
                for topic, days in remains.items()
            ],
            "The records remain in Kafka. The services skip them; your consumers do not.",
        )

    operate(settings, act)
