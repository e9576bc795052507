"""The checks of Redis and of the database: their settings, and whether their state fits the topics."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import sqlalchemy as sa
from aiokafka import TopicPartition
from redis.exceptions import ResponseError

from stream.admin.doctor import Finding, Report, fail, listed, ok, warn
from stream.admin.doctor.topics import Cluster
from stream.analytics.alerts import undelivered
from stream.analytics.sink import open_database
from stream.analytics.tables import ALERTS
from stream.runtime.kafka.log import Log
from stream.runtime.kafka.topics import Topics
from stream.runtime.redis.connection import redis_address
from stream.runtime.redis.state_keys import StateKeys
from stream.runtime.redis.table import decode_cursor
from stream.schema.internal import Layout
from stream.settings import Settings

_NEARLY_FULL = 0.9
_LEAST_FREE_BYTES = 1024**3
# Before Redis 7 a script cannot ask.
_MAY_WRITE = "return not redis.acl_check_cmd or redis.acl_check_cmd('SET', KEYS[1], '')"

Info = dict[str, Any]


async def check_redis(settings: Settings, redis: Any) -> Report:
    """Read INFO, which even the hosted services that forbid CONFIG allow."""
    await redis.ping()
    report = {"redis": [ok(f"{redis_address(settings)} answers, and runs our scripts")]}
    try:
        nodes = await _info_of_primaries(redis) if settings.redis_cluster else [await redis.info()]
    except ResponseError:
        nodes = []
    if not settings.redis_cluster and any(info.get("cluster_enabled") for info in nodes):
        return {"redis": [fail("this is a node of a Cluster", "set redis_cluster=true")]}
    if any(info.get("role") == "slave" for info in nodes):
        return {"redis": [fail("this is a read-only replica", "point the setting redis at the primary")]}
    if not await redis.eval(_MAY_WRITE, 1, StateKeys(settings, 0).cursor):
        report["redis"] = [fail("this user may not write", "grant the rule in docs/security.md")]
    if not nodes:
        fix = "allow INFO, or make sure that maxmemory-policy is noeviction"
        return report | {
            "eviction": [warn("INFO is forbidden, so persistence and eviction are unknown", fix)]
        }
    return report | {
        "persistence": _distinct([_persistence(info) for info in nodes]),
        "eviction": _distinct([finding for info in nodes for finding in _eviction(info)]),
    }


async def _info_of_primaries(redis: Any) -> list[Info]:
    return [await redis.info(target_nodes=node) for node in redis.get_primaries()]


def _persistence(info: Info) -> Finding:
    statuses = "aof_last_write_status", "rdb_last_bgsave_status"
    if broken := [name for name in statuses if info.get(name, "ok") != "ok"]:
        return fail(f"Redis cannot write to its disk ({listed(broken)})", "free its disk, and read its log")
    if info.get("aof_enabled"):
        return ok("the append-only file is on")
    return warn(
        "the append-only file is off, so after a restart scoring waits while state is rebuilt from Kafka",
        "set `appendonly yes`",
    )


def _eviction(info: Info) -> Iterator[Finding]:
    policy, limit, used = info.get("maxmemory_policy"), info.get("maxmemory", 0), info.get("used_memory", 0)
    if policy == "noeviction":
        yield ok("nothing is evicted")
    elif limit or info.get("evicted_keys"):
        yield fail(
            f"maxmemory-policy is {policy}, so a full Redis drops agents' state, and scores go wrong",
            "set `maxmemory-policy noeviction`, then run `surprise-stream rebuild`",
        )
    else:
        yield warn(
            f"maxmemory-policy is {policy or 'unknown'}, which may drop agents' state under a memory limit",
            "set `maxmemory-policy noeviction`",
        )
    if limit and used >= _NEARLY_FULL * limit:
        yield (fail if used >= limit else warn)(
            f"{used / limit:.0%} of maxmemory is used, and workers wait while it is full",
            "raise maxmemory; it grows with the people served, as docs/speed.md says",
        )


def _distinct(findings: list[Finding]) -> list[Finding]:
    return list(dict.fromkeys([each for each in findings if each.level != "ok"] or findings))


async def check_state(
    settings: Settings, redis: Any, log: Log, cluster: Cluster, layout: Layout | None
) -> list[Finding]:
    history = Topics.of(settings).history
    cursors = {}
    for number in range(layout.partitions if layout else cluster.count(history) or settings.partitions):
        if cursor := decode_cursor(await redis.get(StateKeys(settings, number).cursor)):
            cursors[TopicPartition(history, number)] = cursor
    existing = set(cluster.of(history))
    ours = {
        each: cursor.offset
        for each, cursor in cursors.items()
        if layout and cursor.log_id == layout.log_id and each in existing
    }
    if foreign := [
        each.partition for each in cursors if each not in ours or not await log.reaches(each, ours[each])
    ]:
        return [
            fail(
                f"Redis holds state that {history} does not (partitions {listed(foreign)}): the topics were "
                "recreated, or another Kafka cluster uses this Redis",
                "give each cluster its own `namespace`, or discard that state with `surprise-stream rebuild`",
            )
        ]
    return [ok("Redis agrees with the history topic" if cursors else "none yet; workers build it from Kafka")]


def check_database(settings: Settings, log_id: str) -> Report:
    with closing(open_database(settings, log_id)) as database:
        if database.is_missing:
            return {"database": [ok(f"no api has made {database.name} yet, or it runs on another machine")]}
        with database.reading() as connection:
            waiting = undelivered(connection) if sa.inspect(connection).has_table(ALERTS.name) else None
    report = {"database": [ok(f"{database.name} answers")]}
    if database.path and (free := shutil.disk_usage(database.path).free) < _LEAST_FREE_BYTES:
        problem = f"the disk of {database.name} has {free // 1024**2:,} MiB free"
        report["database"] = [warn(problem, "free some, or lower the setting analytics_days")]
    if waiting and waiting.alerts:
        problem = f"{waiting.alerts:,} are not delivered: {waiting.problem}"
        report["alerts"] = [fail(problem, "check the receiver and the setting alert_url")]
    elif settings.alert_url:
        report["alerts"] = [ok("none is undelivered")]
    return report
