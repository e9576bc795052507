"""`/memory/surprises` at N and 10 N episodes, and the cost of counting: `python -m benchmarks.analytics`."""

import argparse
import re
import tempfile
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

import confluent_kafka
import httpx
import msgspec
import numpy as np
import psutil
import redis

from stream.events.outputs import NoveltyBreakdown, Scored, Tick
from stream.kafka.partitioning import home_partition
from stream.kafka.topics import Topics
from stream.local.ports import free_port
from stream.local.process import ChildProcess
from stream.local.stack import local_stack, service_process, wait_until_ready
from stream.settings import Settings

DAY = datetime(2026, 1, 1, tzinfo=UTC)
ROUNDS = 300
QUERIES = {
    "the default": {},
    "one agent": {"agent_id": "agent-0"},
    "Asia/Kathmandu": {"tz": "Asia/Kathmandu"},
    "min_novelty=0, limit=100": {"min_novelty": 0, "limit": 100},
}


def outputs(tenant: str, count: int, agents: int) -> Iterator[tuple[Scored, Tick]]:
    """One synthetic day, in order of time. About 5% are key moments."""
    chance = np.random.default_rng(0)
    for number in range(count):
        surprise, novelty, *parts = chance.beta(1.3, 3, 6).round(6).tolist()
        shared = {
            "id": f"episode-{number}",
            "tenant": tenant,
            "agent_id": f"agent-{chance.integers(agents)}",
            "created_at": DAY + timedelta(days=number / count),
            "content": f"Ran the test suite of the billing service after change {number}: "
            + "all passed. " * 5,
            "context": "testing",
        }
        scored = Scored(
            **shared,
            **dict.fromkeys(("session_id", "tags", "metadata", "somatic_7d", "baseline_version")),
            episode_type="testing",
            novelty_score=novelty,
            novelty_breakdown=NoveltyBreakdown(*parts),
            primary_source="semantic",
            surprise=surprise,
            signals={"unfamiliar": surprise},
            reason="It is unlike what this agent has seen in this context.",
            key_moment=surprise >= 0.7,
            stability=2.5,
            salience_score=0.5,
            provisional=False,
        )
        calm = {"tick_rate": 0.1, "reflection_depth": "none", "novelty_level": 0.1, "success": None}
        yield scored, Tick(**shared, **calm, signals=[], bullets_used=[])


def publish(settings: Settings, tenant: str, count: int, agents: int) -> None:
    producer, topics = confluent_kafka.Producer({"bootstrap.servers": settings.kafka}), Topics.of(settings)
    for number, pair in enumerate(outputs(tenant, count, agents), 1):
        for topic, output in zip((topics.scored, topics.ticks), pair, strict=True):
            lane = home_partition(output.agent_id, settings.partitions)
            producer.produce(topic, msgspec.json.encode(output), output.agent_id, lane)
        if number % 10_000 == 0:
            producer.flush()
    producer.flush()


def ask(client: httpx.Client, tenant: str, **query: object) -> httpx.Response:
    named = {"date": f"{DAY:%F}", "tenant": tenant, **query}
    return client.get("/memory/surprises", params=named).raise_for_status()


def cpu_seconds(process: ChildProcess) -> float:
    return sum(psutil.Process(process.pid).cpu_times()[:2])


def count_backlog(api: ChildProcess, server: ChildProcess, tenant: str, count: int) -> httpx.Client:
    """Start the api on outputs that are already in Kafka."""
    api.start()
    wait_until_ready(api)
    client = httpx.Client(
        base_url=re.findall(r'"url": "(.*?)"', api.log_path.read_text())[-1], trust_env=False
    )
    first = ask(client, tenant).json()["total_episodes"]
    began = np.array([time.perf_counter(), cpu_seconds(api), cpu_seconds(server)])
    while ask(client, tenant).json()["total_episodes"] < count:
        time.sleep(0.25)
    spent = np.array([time.perf_counter(), cpu_seconds(api), cpu_seconds(server)]) - began
    wall, own, in_redis = 1e6 * spent / max(count - first, 1)
    print(f"{count:,} episodes: {1e6 / wall:,.0f} a second; CPU µs each: api {own:.0f}, Redis {in_redis:.0f}")
    return client


def compare(client: httpx.Client, sizes: dict[str, int]) -> None:
    print("median ms of", *(f"{count:,}" for count in sizes.values()), "ratio", sep="\t")
    for name, query in QUERIES.items():
        # In turns, so that both meet the same noise.
        rounds = [[ask(client, tenant, **query).elapsed for tenant in sizes] for _ in range(ROUNDS)]
        small, large = (median(times).total_seconds() * 1000 for times in zip(*rounds, strict=True))
        print(name, f"{small:.2f}", f"{large:.2f}", f"{large / small:.2f}", sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100_000, help="N")
    parser.add_argument("--agents", type=int, default=100)
    given = parser.parse_args()
    sizes = {"small": given.episodes, "large": 10 * given.episodes}
    url = f"redis://127.0.0.1:{free_port()}/0"
    settings = Settings(kafka=f"127.0.0.1:{free_port()}", redis=url, api_port=0)
    with tempfile.TemporaryDirectory() as folder, local_stack(settings, Path(folder), (), print) as servers:
        api, store = service_process("api", settings, Path(folder, "api.log")), redis.Redis.from_url(url)
        try:
            for tenant, count in sizes.items():
                api.stop()
                publish(settings, tenant, count, given.agents)
                client = count_backlog(api, servers[0], tenant, count)
                keys = store.scan_iter(f"*:tenant:{tenant}:*", 5_000)
                print(f"  in Redis: {sum(store.memory_usage(key, 0) or 0 for key in keys) / 1e6:.0f} MB")
            compare(client, sizes)
        finally:
            api.stop()


if __name__ == "__main__":
    main()
