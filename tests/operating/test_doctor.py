import asyncio
import re
import socket
from contextlib import suppress

import pytest
import redis
from aiokafka.admin import NewPartitions
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from stream.admin.doctor.main import examine
from stream.admin.doctor.topics import Cluster, TopicChecks
from stream.admin.repair import discard_state, reprocess
from stream.local.servers import LocalRedis, free_port
from stream.runtime.kafka.checkpoints import Checkpoints
from stream.runtime.kafka.topics import Topics, open_admin, partition_counts
from stream.runtime.redis.state_table import StateTable
from stream.schema.internal import Layout, Position
from stream.settings import Settings
from tests.support.episodes import make_episodes, write_lines
from tests.support.system import changed, run_cli


async def faults(settings):
    return as_lines(await examine(settings))


def as_lines(report):
    found = [(check, each) for check, findings in report.items() for each in findings if each.level != "ok"]
    assert all(each.fix for _, each in found)
    return [f"{each.level} {check}: {each.message} => {each.fix}" for check, each in found]


def assert_matches(lines, *patterns):
    assert len(lines) == len(patterns), lines
    for pattern in patterns:
        assert any(re.search(pattern, line) for line in lines), (pattern, lines)


async def eventually_matches(settings, *patterns):
    """A broker applies a change a moment after it has confirmed it."""
    async with asyncio.timeout(60):
        for _ in range(10):
            with suppress(AssertionError):
                return assert_matches(await faults(settings), *patterns)
    return assert_matches(await faults(settings), *patterns)


async def test_it_changes_nothing_on_a_new_deployment(settings):
    assert_matches(await faults(settings), "warn topics: no service has run")
    assert_matches(await faults(changed(settings, replication=3)), "fail topics: .*replication factor")
    async with open_admin(settings) as admin:
        assert not [name for name in await partition_counts(admin) if name.startswith(settings.topic)]
    assert redis.from_url(settings.redis.get_secret_value()).keys(f"{settings.deployment_name}*") == []


def test_a_working_system_passes_and_bad_input_is_named(system):
    system.run("train", write_lines(system.folder / "history.jsonl", make_episodes(60)), "--publish")
    system.start("worker")
    system.send(make_episodes(40))
    system.read(system.topics.scored, 40)
    healthy = system.run("doctor").stdout
    assert "Failures: 0. Warnings: 0." in healthy
    assert "the newest 40 can be scored" in healthy

    system.send([b"{"])
    assert_matches(asyncio.run(faults(system.settings)), "warn input: 1 of the newest 41 .* invalid_json")
    system.send(make_episodes(5, dimension=8))
    system.send(make_episodes(12, agents=12), partition=0)
    system.send([b'{"content": "no key"}'])
    assert_matches(
        asyncio.run(faults(system.settings)),
        "fail input: 5 .* wrong_model.* 8 dimensions .* has 16 dimensions .* baseline switch",
        "fail input: 1 .* invalid_json",
        "warn input: 1 .* no key",
        "warn input: .* not in their agent's partition.*murmur2_random",
    )


@pytest.mark.slow
def test_servers_that_are_down_or_silent_fail_without_a_traceback():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port, words in ((free_port(), "cannot be reached"), (silent.getsockname()[1], "gave no answer")):
            result = run_cli(
                "doctor", "--kafka", f"127.0.0.1:{port}", "--redis", f":hunter2@127.0.0.1:{port}"
            )
            assert (result.returncode, result.stderr) == (1, "")
            assert words in result.stdout
            assert "Failures: 2." in result.stdout
            assert result.stdout.count("fix: ") == 2
            assert "hunter2" not in result.stdout


async def test_each_wrong_topic_is_named(deployment, settings):
    topics = deployment.topics
    wrong = {
        topics.history: {"retention.ms": "604800000"},
        topics.episodes: {"cleanup.policy": "compact", "retention.ms": "60000"},
        topics.catalog: {"cleanup.policy": "compact,delete"},
        topics.scored: {"max.message.bytes": "100000"},
    }
    async with open_admin(settings) as admin:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, *each) for each in wrong.items()])
        await admin.create_partitions({topics.episodes: NewPartitions(5)})
        await admin.delete_topics([topics.ticks])
    await eventually_matches(
        settings,
        f"fail topics: missing: {topics.ticks} ",
        "warn partitions: .* has 5 partitions.* by 3 workers at most",
        "fail retention: .* keeps 7 days, and baselines are trained on 60 .*retention.ms=5788800000",
        "warn retention: under a day",
        f"fail compaction: .*{topics.catalog} => .*cleanup.policy=compact",
        f"fail compaction: .*{topics.episodes} => .*cleanup.policy=delete",
        f"fail record size: .*{topics.scored}",
    )


async def test_state_and_positions_that_workers_refuse_are_named_until_fixed(deployment, settings):
    await StateTable(settings, deployment.redis, 0).open("another cluster's")
    ahead = StateTable(settings, deployment.redis, 2)
    await ahead.open(deployment.layout.log_id)
    await ahead.write((50, 50), [], {})
    async with Checkpoints.of_workers(settings, deployment.log).claim(1, None) as checkpoint:
        checkpoint.positions = [Position(settings.topic, 1, 50)]
    await eventually_matches(
        settings,
        r"fail state: .*\(partitions 0, 2\).* rebuild",
        f"fail progress: Kafka has lost records .*{settings.topic}-1 .* reprocess",
    )
    await discard_state(deployment)
    await reprocess(deployment, 0)
    await eventually_matches(settings)


async def test_each_wrong_redis_is_named_without_config(deployment, settings, tmp_path):
    options = {"appendonly": "no", "maxmemory-policy": "volatile-lru", "maxmemory": "100mb"}
    with LocalRedis(tmp_path, free_port(), options=options) as server:
        admin = redis.from_url(server.url)
        hosted = changed(settings, redis=f"hosted:secret@{server.address}")
        admin.execute_command("ACL SETUSER hosted on >secret ~* +@all -config")
        assert_matches(
            await faults(hosted), "warn persistence: .*appendonly yes", "fail eviction: .*volatile-lru"
        )
        admin.config_set("maxmemory-policy", "noeviction", "maxmemory", "1")
        assert_matches(await faults(hosted), "warn persistence", "fail eviction: .* of maxmemory is used")
        admin.config_set("maxmemory", "0")
        admin.execute_command("ACL SETUSER hosted -info -set")
        assert_matches(await faults(hosted), "fail redis: this user may not write", "warn eviction: INFO is")


@pytest.mark.parametrize(
    ("partition", "config", "awaited", "expected"),
    [
        ({"replicas": [1], "isr": [1]}, {}, {}, "warn replication: there is one copy"),
        ({"isr": [1, 2]}, {}, {}, "warn replication: replicas are out of sync"),
        ({"isr": [1]}, {}, {}, "fail replication: too few replicas"),
        ({"leader": -1}, {}, {}, "fail replication: too few replicas"),
        ({}, {"min.insync.replicas": "1"}, {}, "warn replication: .*min.insync.replicas=2"),
        ({}, {"unclean.leader.election.enable": "true"}, {}, "warn replication: .*election.enable=false"),
        (
            {},
            {},
            {"transaction.state.log.replication.factor": 5},
            "fail replication: .* workers cannot start",
        ),
    ],
)
def test_replication_as_three_brokers_describe_it(partition, config, awaited, expected):
    name = Topics.of(Settings()).episodes
    partitions = {name: [{"leader": 1, "replicas": [1, 2, 3], "isr": [1, 2, 3]} | partition]}
    cluster = Cluster(3, partitions, {name: {"min.insync.replicas": "2"} | config}, awaited, {})
    assert_matches(
        as_lines(TopicChecks(Settings(), cluster, Layout(log_id="", partitions=1)).report()), expected
    )
