"""Servers that go away while the worker lives. These need servers of their own."""

import os
import signal

import pytest

from stream.local.servers import LocalKafka, LocalRedis, free_port
from stream.settings import Settings
from tests.support.comparing import assert_equal_to_library
from tests.support.episodes import make_episodes
from tests.support.system import System, eventually, probe


@pytest.mark.server
def test_readiness_follows_the_servers_and_the_backlog_is_scored_afterwards(tmp_path):
    episodes = make_episodes(90, agents=20)
    with (
        LocalKafka(tmp_path / "kafka", free_port()) as kafka,
        LocalRedis(tmp_path / "redis", free_port()) as redis,
        System(Settings(kafka=kafka.address, redis=redis.url, partitions=2), tmp_path) as system,
    ):
        system.send(episodes[:30])
        worker = system.start("worker")
        system.read(system.topics.scored, 30)

        # A server that hangs is harder to notice than one that refuses connections.
        os.kill(redis.pid, signal.SIGSTOP)
        system.send(episodes[30:60])
        eventually(lambda: "Redis" in probe(worker, "/readyz").text, seconds=30)
        assert probe(worker, "/healthz").is_success
        os.kill(redis.pid, signal.SIGCONT)
        system.read(system.topics.scored, 60)
        eventually(lambda: probe(worker, "/readyz").is_success)

        kafka.kill()
        eventually(lambda: probe(worker, "/readyz").status_code == 503, seconds=30)
        kafka.start()
        system.send(episodes[60:])
        assert_equal_to_library(system, episodes, [])
        eventually(lambda: probe(worker, "/readyz").is_success)
        worker.stop()
        assert worker.exit_code == 0
