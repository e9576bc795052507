"""Consolidation at ten times the episodes, on real Kafka and Redis: `python -m benchmarks.consolidation`.

Each case has one partition, which is the worst for memory and leaves little fixed cost to flatter a ratio.
Name cases as arguments to run only those.
"""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, date, datetime
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream.consolidation.partition import Partition
from stream.consolidation.run import RunResult
from stream.local.servers import LocalKafka, LocalRedis, free_port
from stream.runtime.deployment import open_deployment
from stream.runtime.kafka.topics import open_admin
from stream.schema.episode import AcceptedEpisode
from stream.schema.outputs import SCHEMA_VERSION
from stream.settings import Settings
from tests.support.history import append_history

DIMENSION = 384
START = 1_767_225_600  # 2026-01-01T00:00:00Z
HOUR, DAY = 3_600, 86_400
BATCH = 2_000
TOPICS = 50

Seconds = NDArray[np.float64]


def evenly(days: int) -> Callable[[int], Seconds]:
    return lambda count: np.linspace(0, days * DAY, count, endpoint=False)


def burst_then_islands(count: int) -> Seconds:
    """The worst day for searching: nearly all in a burst, then 20 episodes after each of 11 long pauses."""
    islands = [(island * 61 + 10) * 60 + second for island in range(1, 12) for second in range(20)]
    return np.concatenate([np.linspace(0, 540, count - len(islands)), islands])


class Case(NamedTuple):
    agents: int
    smaller: int
    times: Callable[[int], Seconds]
    related: bool = True


CASES = {
    "ten-days": Case(1_000, 100_000, evenly(10)),
    "one-day": Case(1_000, 100_000, evenly(1)),
    "dense": Case(1, 10_000, evenly(1)),
    "sparse": Case(1, 10_000, burst_then_islands, related=False),
}


class Measured(NamedTuple):
    wall: float
    cpu: float
    megabytes: float
    records: int


def episodes(case: Case, count: int) -> Iterator[list[AcceptedEpisode]]:
    """Unrelated ones share no session, tags or meaning, and those after the burst are all breakthroughs."""
    chance, times = np.random.default_rng(0), case.times(count)
    centres = chance.normal(size=(TOPICS, DIMENSION)).astype("<f4") * (2 if case.related else 0)
    for first in range(0, count, BATCH):
        topics, agents = chance.integers(TOPICS, size=BATCH), chance.integers(case.agents, size=BATCH)
        vectors = centres[topics] + chance.standard_normal((BATCH, DIMENSION), np.float32)
        labels = topics if case.related else np.arange(first, first + BATCH)
        columns = times[first : first + BATCH], agents, labels, chance.random((BATCH, 3)).round(3)
        yield [
            AcceptedEpisode(
                schema_version=SCHEMA_VERSION,
                id=f"episode-{first + row:012}",
                tenant="default",
                agent_id=f"agent-{agent}",
                created_at=datetime.fromtimestamp(START + seconds, UTC),
                context="work",
                type="other",
                content="Ran the migration again, and it passed.",
                embedding=vectors[row].tobytes(),
                session_id=f"session-{label}",
                tags=["work", f"topic-{label}"],
                valence=valence,
                salience_score=salience,
                novelty_score=novelty,
            )
            for row, (seconds, agent, label, drawn) in enumerate(
                zip(*(c.tolist() for c in columns), strict=True)
            )
            for valence, salience, novelty in [drawn if case.related or seconds < HOUR else (1, 1, 1)]
        ]


async def consolidate(settings: Settings, count: int) -> Measured:
    """Do what the service does when it finds these days due, from taking the lease to the last commit."""
    async with open_deployment(settings) as deployment:
        partition, outcome = Partition(deployment, 0), RunResult()
        wall, cpu = time.perf_counter(), time.process_time()
        while await partition.due(date.max):
            await partition.catch_up(date.max, outcome)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    assert outcome.report.episodes == count
    # Unlike getrusage's figure, this one does not start at the parent's.
    peak_kib = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
    return Measured(wall, cpu, peak_kib * 1024 / 1e6, outcome.published.total())


def in_own_process(settings: Settings, count: int) -> Measured:
    return asyncio.run(consolidate(settings, count))


async def measure(settings: Settings, case: Case, count: int) -> Measured:
    async with open_deployment(settings) as deployment:
        await append_history(deployment, episodes(case, count))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        measured = pool.submit(in_own_process, settings, count).result()
    async with open_admin(settings) as admin:
        await admin.delete_topics([deployment.topics.history, deployment.topics.consolidated])
    return measured


def compare(servers: dict[str, str], name: str) -> None:
    case, results = CASES[name], []
    for count in (case.smaller, 10 * case.smaller):
        settings = Settings(**servers, topic=f"{name}-{count}", partitions=1)
        results.append(found := asyncio.run(measure(settings, case, count)))
        print(
            f"{name:9}{case.agents:7,}{count:11,}{found.records:11,}{found.wall:8.1f}{found.cpu:8.1f}"
            f"{found.wall / results[0].wall:7.1f}{found.cpu / results[0].cpu:11.1f}{found.megabytes:9.0f}",
            flush=True,
        )


def main() -> None:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command line sets it
    logging.getLogger("aiokafka").setLevel(logging.ERROR)  # It warns while a new topic finds its leader.
    if unknown := set(sys.argv[1:]) - CASES.keys():
        sys.exit(f"There is no case {', '.join(unknown)}. Choose among {', '.join(CASES)}.")
    with (
        TemporaryDirectory() as folder,
        LocalKafka(Path(folder, "kafka"), free_port()) as kafka,
        LocalRedis(Path(folder, "redis"), free_port()) as redis,
    ):
        servers = {"kafka": kafka.address, "redis": redis.url}
        # A cold broker would slow the first small run, and flatter its ratio.
        asyncio.run(measure(Settings(**servers, topic="warm-up", partitions=1), CASES["dense"], 20_000))
        print("case      agents   episodes    records  wall s   CPU s  ratio  CPU ratio  peak MB")
        for name in sys.argv[1:] or CASES:
            compare(servers, name)


if __name__ == "__main__":
    main()
