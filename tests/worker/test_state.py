"""The worker's state: its snapshots, its erasure and its upgrade, and the bounds on a batch."""

import asyncio
import json
from types import SimpleNamespace

import redis
from aiokafka import TopicPartition

from stream.admin.erase import erase
from stream.ingest.records import Reading
from stream.runtime.commit import Committer
from stream.runtime.kafka.checkpoints import Checkpoints
from stream.runtime.kafka.partitioning import home_partition
from stream.runtime.kafka.producer import open_transactions
from stream.runtime.kafka.topics import Topics
from stream.runtime.processor import Batch
from stream.runtime.redis.state_keys import StateKeys
from stream.schema.internal import Checkpoint, Position
from stream.schema.sections import StateKey
from stream.scoring.engine import Engine
from stream.services.worker import windows as windows_module
from stream.services.worker.intake import InputRouter
from stream.services.worker.windows import Windows
from stream.settings import Settings
from tests.scoring.people import MARKERS, conversation, interleaved
from tests.support.comparing import assert_equal_to_library
from tests.support.episodes import START
from tests.support.system import eventually, metric


def said(name, user, budget, agent="desk"):
    fields = {"id": name, "agent_id": agent, "user_id": user, "role": "user", "created_at": START}
    return fields | {"content": f"My budget is {budget} euros.", "embedding": [1, 0]}


def stored(system, pattern="*"):
    with redis.Redis.from_url(system.settings.redis.get_secret_value()) as client:
        return {
            key: client.dump(key) for key in client.scan_iter(f"{system.settings.deployment_name}:{pattern}")
        }


def flush(system):
    with redis.Redis.from_url(system.settings.redis.get_secret_value()) as client:
        client.delete(*stored(system))


def live(system, topic):
    """Give the keys that compaction would leave in the topic."""

    async def read(deployment):
        batches = [
            records for each in deployment.partitions(topic) async for records in deployment.log.read(each)
        ]
        return {record.key: record.value for records in batches for record in records}

    return [json.loads(key) for key, value in system.operate(read).items() if value and key != b"snapshot"]


def owners_of_memories(system):
    return sorted({(agent, user) for _, agent, user, _ in live(system, system.topics.memories)})


def test_a_person_is_erased_without_a_restart_and_a_restore_brings_back_only_the_others(system):
    people = [(agent, user) for agent in ("desk", "shop") for user in ("ann", "bob", "eve")]
    system.send([said("m0", user, 500, agent) for agent, user in people])
    worker = system.start("worker", snapshot_episodes=6)
    eventually(lambda: owners_of_memories(system) == people)
    writers = {each["writer"] for each in system.read(system.topics.progress, 3)}

    assert "user 'ann' of tenant" in system.run("erase", "--user-id", "ann ", "--yes").stderr
    system.operate(lambda deployment: erase(deployment, "default", "shop", "eve"))
    kept = [("desk", "bob"), ("desk", "eve"), ("shop", "bob")]
    assert owners_of_memories(system) == kept
    assert sorted({(agent, user) for _, user, agent, *_ in live(system, system.topics.state) if user}) == kept
    assert not stored(system, "*user=ann*")
    assert {each["writer"] for each in system.read(system.topics.progress, 3)} == writers

    flush(system)
    system.send([said("m1", user, 5000, agent) for agent, user in people])
    later = [each for each in system.read(system.topics.scored, 12) if each["id"] == "m1"]
    assert sorted((each["agent_id"], each["user_id"]) for each in later if earlier_of(each)) == kept

    # With no worker and no Redis, the command itself restores the state to find the memories.
    worker.stop()
    flush(system)
    system.operate(lambda deployment: erase(deployment, "default", "desk"))
    assert {agent for agent, _ in owners_of_memories(system)} == {"shop"}


def earlier_of(scored):
    return [
        each for statement in scored["statements"] for each in statement["replaces"] + statement["conflicts"]
    ]


def test_a_restore_replays_only_what_came_after_the_snapshot_and_needs_no_older_history(system):
    episodes = interleaved([conversation(name, 0, 110) for name in MARKERS], 0)
    system.send(episodes[:300])
    worker = system.start("worker", snapshot_episodes=300)
    system.read(system.topics.scored, 300)
    eventually(lambda: {user for _, user, *_ in live(system, system.topics.state)} >= MARKERS.keys())
    system.truncate(system.topics.history)
    system.send(episodes[300:310])
    system.read(system.topics.scored, 310)
    totals = system.operate(lambda deployment: deployment.index.totals())

    flush(system)
    worker.wait_for_log("restoring state", 60)
    eventually(lambda: metric(worker, "surprise_replayed_episodes_total") == 10)
    assert system.operate(lambda deployment: deployment.index.totals()) == totals
    system.send(episodes[310:])
    assert_equal_to_library(system, episodes, [])
    assert (
        metric(worker, "surprise_lost_offsets_total")
        == metric(worker, "surprise_restore_remaining_offsets")
        == 0
    )


def test_a_snapshot_for_the_count_of_episodes_saves_only_the_busiest_partition(system):
    quiet = next(name for name in "abcdef" if home_partition(name, 3) != home_partition("desk", 3))
    worker = system.start("worker", snapshot_episodes=30)
    system.send([said(f"m{each}", "ann", each, "desk" if each < 19 else quiet) for each in range(29)])
    system.read(system.topics.scored, 29)
    system.send([said("last", "ann", 500)])
    assert {
        agent for _, user, agent, *_ in eventually(lambda: live(system, system.topics.state)) if user
    } == {"desk"}
    flush(system)
    eventually(lambda: metric(worker, "surprise_replayed_episodes_total") == 10)


async def run_upkeep(deployment, windows):
    """Give the number of transactions."""
    store, count = Checkpoints.of_workers(deployment.settings, deployment.log), 0
    async with open_transactions(deployment.settings, deployment.name("test")) as producer:
        while windows.has_upkeep():
            await windows.upkeep(batch := Batch({}, {0: Checkpoint()}, producer.outbox()))
            if pending := (committer := Committer(store)).prepare(batch, set(), ()):
                await committer.commit(producer, pending)
                count += 1
    return count


async def test_state_of_format_1_is_respelled_saved_in_steps_and_deleted_once_it_expires(
    deployment, monkeypatch
):
    monkeypatch.setattr(windows_module, "_SECTIONS_AT_ONCE", 2)
    client, partitions = deployment.redis, deployment.layout.partitions
    keys = [StateKeys(deployment.settings, number) for number in range(partitions)]
    spelled = next(
        name
        for name in ("zoë" + " " * n for n in range(1, 9))
        if home_partition(name, partitions) != home_partition("zoë", partitions)
    )
    old, home = keys[home_partition(spelled, partitions)], keys[home_partition("zoë", partitions)]
    for each in keys:
        await client.set(each.cursor, json.dumps([1, deployment.layout.log_id, 0, 0]))
    await client.set(old.section(StateKey("t ", spelled, "revision", "ann ", "user")), b"hers")
    await client.set(home.section(StateKey("t", "zoë", "window")), b"window")
    await client.set(his := home.section(StateKey("t", "zoë", "revision", "bob", "user")), b"his", ex=3600)
    for tenant, start in (("t", 5), ("t ", 2)):
        await client.hset(home.tenants, tenant, "3 1 7.000")
        await client.hset(home.days(tenant), "2026-01-01", f"{start} {start + 4} 3")

    windows = await Windows.open(deployment, range(partitions))
    assert await client.ttl(his) == -1  # Released statements wait for their speaker, however long that takes.
    assert await run_upkeep(deployment, windows) > 1
    await client.delete(*await client.keys(f"{deployment.settings.deployment_name}:*"))
    await asyncio.sleep(0.2)  # A commit is answered a moment before readers can see it.
    monkeypatch.setattr(windows_module, "_SNAPSHOT_SECONDS", 0)
    windows = await Windows.open(deployment, range(partitions))
    monkeypatch.setattr(windows_module, "_SNAPSHOT_SECONDS", 600)
    assert await client.get(home.section(StateKey("t", "zoë", "revision", "ann", "user"))) == b"hers"
    assert (await client.get(his), await client.ttl(his)) == (b"his", -1)
    assert await client.hgetall(home.tenants) == {b"t": b"6 2 7.000"}
    assert await client.hgetall(home.days("t")) == {b"2026-01-01": b"2 9 6"}

    assert await client.delete(home.section(StateKey("t", "zoë", "window")))  # as its expiry would
    await run_upkeep(deployment, windows)
    assert [json.loads(each)[3] for each in await client.zrange(home.sections, 0, -1)] == [
        "revision",
        "revision",
        "index",
    ]


def taken(values):
    settings = Settings()
    deployment = SimpleNamespace(
        settings=settings,
        topics=Topics.of(settings),
        layout=SimpleNamespace(partitions=1),
        catalog=SimpleNamespace(erasures={}),
    )
    source = TopicPartition(settings.topic, 0)
    records = [
        SimpleNamespace(offset=offset, timestamp=START * 1000, value=json.dumps(value).encode(), headers=())
        for offset, value in enumerate(values)
    ]
    batch = Batch({source: records}, {0: Checkpoint(positions=[Position(*source, 0)])}, None)
    intake = InputRouter(deployment, Engine(settings), {0: set()}, {0: Reading(mixed=True)})
    intake.take(batch)
    return batch.consumed[source], intake


def test_a_batch_ends_with_the_record_that_unpacks_past_the_limit():
    transcript = {"messages": [{"role": "user", "content": f"Hello {each}"} for each in range(5_000)]}
    consumed, intake = taken([transcript] * 40)
    assert (consumed, len(intake.episodes)) == (1, 5_000)


def test_records_full_of_invalid_messages_give_few_rejections():
    consumed, intake = taken([{"messages": [{}] * 50_000}] * 40)
    assert 1 <= consumed == len(intake.rejections)


def test_a_batch_loads_the_statements_of_a_bounded_number_of_speakers():
    assert taken([said(str(each), f"user {each}", 5) for each in range(3_000)])[0] == 2_048
    assert taken([said(str(each), "ann", 5) for each in range(3_000)])[0] == 3_000
