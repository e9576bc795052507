"""What a lane's new owner does before it scores: find its place in the input, and catch Redis up."""

from collections.abc import Iterable

import structlog
from aiokafka import TopicPartition

from stream.errors import SurpriseError
from stream.events.internal import Position
from stream.kafka.log import Span
from stream.kafka.progress import read_progress, was_recreated
from stream.scoring.batch import replay_history
from stream.services.deployment import Deployment
from stream.services.worker import metrics
from stream.state.lane_store import LaneStore

logger = structlog.get_logger()


async def find_positions(
    deployment: Deployment, lane: int, partitions: Iterable[TopicPartition]
) -> dict[TopicPartition, Position]:
    """The committed positions, checked against what these partitions hold now. Others are kept as they are."""
    positions = await read_progress(deployment.log, TopicPartition(deployment.topics.progress, lane))
    for partition, held in (await deployment.log.spans(partitions)).items():
        position, named = positions.get(partition), partition._asdict()
        if position and await was_recreated(deployment.log, position, held):
            logger.warning("the topic was recreated, and is read from its start", **named)
            metrics.RECREATED.inc()
            position = None
        if position is None:
            positions[partition] = Position(*partition, held.start)
        elif position.offset < held.start:
            logger.error("retention removed unread input", **named, start=position.offset, end=held.start)
            metrics.LOST_OFFSETS.labels("input").inc(held.start - position.offset)
            position.offset = held.start
        elif position.offset > held.end:
            raise SurpriseError(
                f"partition {partition.partition} of {partition.topic} ends at offset {held.end}, but was read "
                f"to {position.offset}: Kafka lost records. Choose where to go on with `surprise-stream reprocess`"
            )
    return positions


async def catch_up(deployment: Deployment, lane: int, store: LaneStore) -> None:
    """Fold into Redis the committed history that it lacks. Nothing is published."""
    cursor = await store.open(deployment.layout.log_id)
    held = await deployment.history.span(lane)
    if cursor.log_id != deployment.layout.log_id or cursor.offset > held.end:
        raise SurpriseError(
            f"Redis holds state for partition {lane} that {deployment.topics.history} does not: the topics were "
            "recreated, or another Kafka cluster uses this Redis. Give each cluster its own `namespace`, "
            "or discard that state with `surprise-stream rebuild`"
        )
    await deployment.catalog.catch_up()
    await store.apply_erasures(deployment.catalog.erasures.values())
    # An idle lane's cursor rests on a transaction marker, which is no loss.
    if 0 < cursor.offset < held.start - 1:
        logger.error("retention removed history that Redis lacks", lane=lane, start=cursor.offset, end=held.start)
        metrics.LOST_OFFSETS.labels("history").inc(held.start - cursor.offset)
    async for span, episodes in deployment.history.read(lane, Span(max(cursor.offset, held.start), held.end)):
        states = await store.read(list({(episode.tenant, episode.agent_id) for episode in episodes}))
        replay_history(episodes, states)
        await store.write(span, episodes, states)
        metrics.REPLAYED.inc(len(episodes))
    if store.cursor.offset < held.end - 1:
        await store.write(Span(held.end, held.end), [], {})
