"""A Redis primary is replaced by its replica: under Sentinel, and behind one name."""

import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from stream.local.servers import LocalRedis, free_port
from stream.runtime.outages import OUTAGES, describe_outage
from stream.runtime.redis.connection import open_redis
from stream.settings import Settings
from tests.chaos.servers import MASTER_NAME, LocalSentinel, RedisServers, call, wait_until
from tests.security.servers import MARK, PASSWORD, secured_redis
from tests.support.comparing import assert_equal_to_library
from tests.support.episodes import make_episodes
from tests.support.system import changed

pytestmark = pytest.mark.server

# Too few for a first baseline, so the library's results need none either.
EPISODES = make_episodes(40, agents=12)


def score_across(system, fail_over, **changes):
    """A worker scores half of the episodes before the failover and half after it, as the library does."""
    system.start("worker", **changes)
    system.send(EPISODES[:20])
    system.read(system.topics.scored, 20)
    fail_over()
    system.send(EPISODES[20:30])
    system.read(system.topics.scored, 30)
    system.send(EPISODES[30:])
    assert_equal_to_library(system, EPISODES, [])


def test_a_worker_follows_sentinel_to_the_new_primary(system, tmp_path):
    with RedisServers(tmp_path, replicated=True) as servers:
        wait_until(servers.are_in_sync, 60)
        sentinels = f"127.0.0.1:{free_port()}, {servers.sentinel.address}"  # The first one is away.
        score_across(system, servers.nodes[0].kill, **servers.settings | {"redis_sentinels": sentinels})
        assert servers.primary is servers.nodes[1]


async def test_a_worker_follows_a_name_to_the_new_primary(system, tmp_path):
    with LocalRedis(tmp_path / "old", free_port()) as old, LocalRedis(tmp_path / "new", free_port()) as new:
        behind_the_name = [old]

        def fail_over():
            call(old, "REPLICAOF", "127.0.0.1", free_port())  # It keeps its data, and its connections.
            behind_the_name[0] = new

        async with one_name(behind_the_name) as url:
            await asyncio.to_thread(score_across, system, fail_over, redis=url)
        assert call(new, "DBSIZE") > 0


async def test_one_refused_write_drops_every_idle_connection_to_the_demoted_server(tmp_path):
    with LocalRedis(tmp_path / "old", free_port()) as old, LocalRedis(tmp_path / "new", free_port()) as new:
        behind_the_name = [old]
        async with one_name(behind_the_name) as url, open_redis(Settings(redis=url)) as redis:
            await asyncio.gather(*(redis.incr("count") for _ in range(10)))
            call(old, "REPLICAOF", new.host, new.port)
            behind_the_name[0] = new
            with pytest.raises(OUTAGES) as caught:
                await redis.pipeline(transaction=False).incr("count").ping().execute(raise_on_error=False)
            assert "point the setting redis at the primary" in describe_outage(caught.value)
            assert max(await asyncio.gather(*(redis.incr("count") for _ in range(10)))) == 10


async def test_sentinel_with_tls_and_a_password_of_its_own(tmp_path, certificates):
    port, own_password = free_port(), f"{MARK}-sentinel"
    lines = [
        *("port 0", f"tls-port {port}", "tls-replication yes", "tls-auth-clients no"),
        *(f"tls-{kind}-file {certificates.server}" for kind in ("cert", "key")),
        f"tls-ca-cert-file {certificates.ca}",
        f"requirepass {own_password}",
        f'sentinel auth-pass {MASTER_NAME} "{PASSWORD}"',
    ]
    with (
        secured_redis(tmp_path, certificates) as primary,
        LocalSentinel(tmp_path / "sentinel", primary, lines),
    ):
        settings = Settings(
            redis=f"rediss://:{PASSWORD}@{MASTER_NAME}/2",
            redis_ca_file=certificates.ca,
            redis_sentinels=[f"127.0.0.1:{port}"],
            redis_sentinel_password=own_password,
        )
        async with open_redis(settings) as redis:
            assert (await redis.client_info())["db"] == 2
        for mistake in ({"redis_sentinel_password": f"{MARK}-wrong"}, {"redis": "rediss://other"}):
            with pytest.raises(OUTAGES) as caught:
                async with open_redis(changed(settings, **mistake)) as redis:
                    await redis.ping()
            assert "No master found" in (message := describe_outage(caught.value))
            assert MARK not in message


@asynccontextmanager
async def one_name(servers):
    """An address that leads each new connection to `servers[0]`, as a hosted service's DNS name does."""

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(65_536):
                writer.write(data)
        writer.close()

    async def forward(reader, writer):
        server_reader, server_writer = await asyncio.open_connection(servers[0].host, servers[0].port)
        await asyncio.gather(copy(reader, server_writer), copy(server_reader, writer))

    async with await asyncio.start_server(forward, "127.0.0.1", 0) as listener:
        yield f"redis://127.0.0.1:{listener.sockets[0].getsockname()[1]}/0"
