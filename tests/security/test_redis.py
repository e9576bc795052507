import asyncio
import re

import pytest

from stream.admin.doctor.main import examine
from stream.local.servers import LocalRedis, free_port
from stream.runtime.deployment import open_deployment
from stream.runtime.outages import OUTAGES, describe_outage
from stream.runtime.redis.connection import open_redis
from stream.settings import Settings
from tests.security.scoring import assert_scores
from tests.security.servers import MARK, PASSWORD, administer, secured_redis
from tests.support.system import ROOT, changed, probe

pytestmark = pytest.mark.server


@pytest.fixture
def single(tls_redis, certificates):
    # The password is pasted as it is, with its @, / and #.
    return {"redis": f"rediss://:{PASSWORD}@{tls_redis.address}", "redis_ca_file": certificates.ca}


@pytest.fixture
def clustered(cluster, certificates):
    return {
        "redis": f"rediss://{cluster[0].address}",
        "redis_password": PASSWORD,
        "redis_ca_file": certificates.ca,
        "redis_cluster": True,
    }


async def refusal(**given):
    with pytest.raises(OUTAGES) as caught:
        async with open_redis(Settings(**given)) as redis:
            for tag in range(4):
                await redis.get(f"{{{tag}}}")
    message = describe_outage(caught.value)
    assert MARK not in message
    return message


async def test_a_worker_scores_with_tls_and_a_password(system, single):
    await asyncio.to_thread(assert_scores, system, **single)
    async with open_deployment(changed(system.settings, **single)) as deployment:
        assert (await deployment.index.totals())["default"].seen == 40


async def test_a_worker_scores_on_a_cluster_with_only_the_documented_rule(
    system, clustered, cluster, certificates
):
    rule = re.search(r"ACL SETUSER surprise on >PASSWORD (.*)", (ROOT / "docs/security.md").read_text())[1]
    rule = rule.replace("surprise.episodes", system.settings.deployment_name).split()
    for node in cluster:
        with administer(node, certificates) as admin:
            admin.execute_command("ACL SETUSER", "surprise", "on", f">{PASSWORD}", *rule)
    clustered["redis"] = f"rediss://surprise@{cluster[0].address}"
    system.settings = changed(system.settings, partitions=4)
    await asyncio.to_thread(assert_scores, system, **clustered)
    async with open_deployment(changed(system.settings, **clustered)) as deployment:
        assert (await deployment.index.totals())["default"].seen == 40
    report = await examine(changed(system.settings, **clustered))
    assert [report[check][0].level for check in ("redis", "persistence", "eviction", "state")] == ["ok"] * 4
    assert MARK not in str(report)
    for node in cluster:
        with administer(node, certificates) as admin:
            assert admin.keys(f"{system.settings.deployment_name}:*")


async def test_scripts_mget_scans_and_pipelines_work_on_a_cluster(clustered):
    keys = [f"each:{{{tag}}}:count" for tag in range(8)]
    async with open_redis(Settings(**clustered)) as redis:
        count = redis.register_script("return redis.call('INCR', KEYS[1])")
        assert [await count([key]) for key in keys] == [1] * 8
        async with redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.incr(key)
            assert await pipeline.execute() == [2] * 8
        assert await redis.mget(keys[0], "each:{0}:other") == [b"2", None]
        assert sorted([key.decode() async for key in redis.scan_iter(match="each:*")]) == keys


async def test_a_client_follows_a_slot_to_another_node(clustered, cluster, certificates):
    async with open_redis(Settings(**clustered)) as redis:
        count = redis.register_script("return redis.call('INCR', KEYS[1])")
        assert await redis.get("{b}") is None  # Slot 3300, on the first node.
        admins = [administer(node, certificates) for node in reversed(cluster)]
        target = admins[0].execute_command("CLUSTER MYID")
        admins[0].execute_command(
            "CLUSTER SETSLOT", 3300, "IMPORTING", admins[2].execute_command("CLUSTER MYID")
        )
        for admin in admins:
            admin.execute_command("CLUSTER SETSLOT", 3300, "NODE", target)
        assert await count(["{b}"]) == 1
        assert admins[0].get("{b}") == b"1"


async def test_each_wrong_setting_is_named(single, clustered, certificates):
    for right in (single, clustered):
        address = right["redis"].rpartition("@")[2].removeprefix("rediss://")
        mistakes = [
            ({"redis_password": f"{MARK}-wrong"}, "login was refused .* redis_password"),
            ({"redis": f"rediss://{address}", "redis_password": None}, "login was refused"),
            ({"redis_ca_file": certificates.other_ca}, "certificate verify failed.* set redis_ca_file"),
            ({"redis": f"redis://{address}", "redis_ca_file": None}, "wants TLS"),
            (
                {"redis_cluster": right is single},
                "unset redis_cluster" if right is single else "cluster=true",
            ),
        ]
        for mistake, expected in mistakes:
            assert re.search(expected, await refusal(**right | mistake)), mistake
    unlisted = single["redis"].replace("127.0.0.1", "localhost")
    assert "Hostname mismatch" in await refusal(**single | {"redis": unlisted})


async def test_a_client_certificate(tmp_path, certificates):
    with secured_redis(tmp_path, certificates, **{"tls-auth-clients": "yes"}) as server:
        given = {"redis": f"rediss://{server.address}", "redis_password": PASSWORD}
        given["redis_ca_file"] = certificates.ca
        assert "redis_cert_file" in await refusal(**given)
        assert "redis_cert_file" in await refusal(**given, redis_cert_file=certificates.stranger)
        own = {"redis_cert_file": certificates.client, "redis_key_file": certificates.client_key}
        async with open_redis(Settings(**given, **own)) as redis:
            assert await redis.ping()


async def test_a_server_that_repeats_the_password_does_not_get_it_shown(tmp_path):
    (tmp_path / "renamed.conf").write_text("rename-command AUTH LOGIN\n")
    with LocalRedis(tmp_path, free_port(), options={"include": tmp_path / "renamed.conf"}) as server:
        assert "unknown command" in await refusal(redis=server.url, redis_password=PASSWORD)


def test_a_wrong_password_is_named_by_the_log_and_readiness(system, single):
    worker = system.start("worker", wait=False, log_level="debug", redis_password=f"{MARK}-wrong", **single)
    worker.wait_for_log("the login was refused", 60)
    readiness = probe(worker, "/readyz")
    assert readiness.status_code == 503
    assert "the login was refused" in readiness.text
    assert MARK not in readiness.text + worker.log_path.read_text()
