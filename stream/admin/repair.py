"""`rebuild` and `reprocess`, which are both safe while workers run."""

import asyncio
from contextlib import suppress
from typing import Annotated

import typer
from aiokafka import TopicPartition
from aiokafka.errors import KafkaError
from msgspec.structs import replace

from stream.analytics.sink import discard_analytics
from stream.errors import RejectedError, SurpriseError
from stream.flags import Yes
from stream.runtime.deployment import Deployment, operate
from stream.runtime.kafka.checkpoints import Checkpoints, by_partition
from stream.runtime.kafka.topics import open_admin, partition_counts
from stream.runtime.redis.state_table import StateTable
from stream.schema.internal import Position
from stream.schema.times import parse_time
from stream.settings import Settings
from stream.terminal import confirm, tell

_ATTEMPTS = 20


async def discard_state(deployment: Deployment) -> None:
    """Discard the state in Redis. The workers restore theirs from Kafka, and the api its analytics."""
    await discard_analytics(deployment)
    for number in deployment.partition_numbers:
        await StateTable(deployment.settings, deployment.redis, number).discard()


async def input_partitions(deployment: Deployment) -> list[TopicPartition]:
    """Give, in order, every partition that producers write to. There may be more than at the start."""
    async with open_admin(deployment.settings) as admin:
        counts = await partition_counts(admin)
    names = deployment.topics.episodes, deployment.topics.otlp
    return [TopicPartition(name, each) for name in names for each in range(counts[name])]


async def reprocess(deployment: Deployment, since: float) -> int:
    """Have the workers read the input from this Kafka time on. Return the number of offsets to read."""
    log, inputs = deployment.log, await input_partitions(deployment)
    offsets = {partition: await log.offset_at(partition, since) for partition in inputs}
    for number in deployment.partition_numbers:
        own = {
            each: offset
            for each, offset in offsets.items()
            if each.partition % len(deployment.partition_numbers) == number
        }
        for _ in range(_ATTEMPTS - 1):
            # The partition's worker claims it back as soon as it notices.
            with suppress(KafkaError):
                await _move(deployment, number, own)
                break
            await asyncio.sleep(0.1)
        else:
            await _move(deployment, number, own)
    return sum(held.end - offsets[partition] for partition, held in (await log.spans(inputs)).items())


async def _move(deployment: Deployment, number: int, offsets: dict[TopicPartition, int]) -> None:
    async with Checkpoints.of_workers(deployment.settings, deployment.log).claim(number, None) as checkpoint:
        positions = by_partition(checkpoint.positions)
        for each, offset in offsets.items():
            before = positions.get(each) or Position(each.topic, each.partition, offset)
            # A position past the end is of records that Kafka has lost.
            reread_to = min(max(before.offset, before.reread_to), (await deployment.log.span(each)).end)
            positions[each] = replace(before, offset=offset, fingerprint=None, reread_to=reread_to)
        checkpoint.positions = list(positions.values())
    # An idle worker would not notice that it was fenced.
    store = StateTable(deployment.settings, deployment.redis, number)
    await store.apply(deployment.layout.log_id, store.interrupt)


def rebuild_command(settings: Settings) -> None:
    """The services restore what Kafka still has."""
    operate(settings, discard_state)
    tell(
        "Discarded. Workers are ready again once they have read their last snapshot and the history after it."
    )


def reprocess_command(
    settings: Settings,
    since: Annotated[str, typer.Option(metavar="TIME", help="A time of publishing, `start` or `end`.")],
    yes: Yes = False,
) -> None:
    """What they read again gets new outputs and ticks."""
    try:
        time = (
            {"start": 0, "end": 2.0**40}[since]
            if since in ("start", "end")
            else parse_time(since).timestamp()
        )
    except RejectedError:
        raise SurpriseError(f"--since: {since!r} is not an RFC 3339 time, `start` or `end`") from None
    confirm("Input read again may be reflected on again, and input skipped is never scored. Go on?", yes)
    tell(f"The workers have {operate(settings, lambda system: reprocess(system, time)):,} offsets to read.")
