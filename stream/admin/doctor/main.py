"""Running the checks. One that cannot finish is a finding, and the others go on."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import typer
from redis.exceptions import TimeoutError as RedisTimeoutError

from stream.admin.doctor import Finding, Report, from_message, ok, warn
from stream.admin.doctor.input import InputSample, check_progress
from stream.admin.doctor.stores import check_database, check_redis, check_state
from stream.admin.doctor.topics import TopicChecks, describe_cluster
from stream.errors import SurpriseError
from stream.runtime.compat.connection_errors import contact, contact_all
from stream.runtime.kafka.baselines import BaselineStore
from stream.runtime.kafka.catalog import Catalog
from stream.runtime.kafka.connection import security_options
from stream.runtime.kafka.log import open_log
from stream.runtime.kafka.topics import Topics
from stream.runtime.outages import OUTAGES, describe_outage
from stream.runtime.redis.connection import open_redis, redis_address
from stream.runtime.service import configure_logs
from stream.settings import Settings
from stream.terminal import out, plain

_REDIS_SECONDS = 4
_CHECK_SECONDS = 30
_STYLES = {"ok": "green", "warn": "yellow", "fail": "bold red"}


async def examine(settings: Settings) -> Report:
    """Run all checks, except those that need a server which has failed."""
    kafka: Report = {}
    of_redis: Report = {}
    async with AsyncExitStack() as stack:
        _, redis = await asyncio.gather(
            _reach_kafka(settings, kafka), _reach_redis(settings, of_redis, stack)
        )
        if any(finding.level == "ok" for finding in kafka["kafka"]):
            async with _checking(kafka, "topics", 4 * _CHECK_SECONDS):
                await _examine_contents(settings, redis, kafka, of_redis)
    return kafka | of_redis


async def _reach_kafka(settings: Settings, report: Report) -> None:
    async with _checking(report, "kafka") as findings:
        servers, security = settings.kafka.split(","), security_options(settings)
        contacts = await contact_all(servers, security)
        errors = [each.error for each in contacts if each.error]
        brokers = sorted({broker for each in contacts for broker in each.brokers})
        if not brokers:
            findings += map(from_message, errors or ["it names no broker yet; try again"])
            return
        onward = await asyncio.gather(*(contact(host, port, security) for host, port in brokers))
        if unusable := [each.error for each in onward if each.error]:
            fix = "fix the broker's advertised.listeners, or make that address work from here"
            causes = (from_message(error).message for error in unusable)
            findings += [
                from_message(f"clients are sent on to a broker, and {each}; {fix}") for each in causes
            ]
            return
        findings.append(ok(f"{settings.kafka} answers, over {security['security_protocol']}"))
        findings += [warn(*from_message(error)[1:]) for error in errors]
        if security["security_protocol"] == "SASL_PLAINTEXT" and settings.kafka_sasl_mechanism == "PLAIN":
            findings.append(
                warn("the password travels in the clear", "use a TLS listener, with kafka_tls=true")
            )


async def _reach_redis(settings: Settings, report: Report, stack: AsyncExitStack) -> Any:
    """Check Redis, and return its client if it is usable."""
    async with _checking(report, "redis"):
        redis = await stack.enter_async_context(open_redis(settings))
        try:
            async with asyncio.timeout(_REDIS_SECONDS):
                report |= await check_redis(settings, redis)
        except TimeoutError:
            raise RedisTimeoutError(f"Timeout connecting to {redis_address(settings)}") from None
        return redis if report["redis"][0].level == "ok" else None
    return None


async def _examine_contents(settings: Settings, redis: Any, kafka: Report, of_redis: Report) -> None:
    topics, cluster = Topics.of(settings), await describe_cluster(settings)
    async with open_log(settings) as log:
        catalog = Catalog(settings, log)
        # A partition without a leader cannot be read, and `replication` says so.
        if any(each["leader"] < 0 for own in cluster.partitions.values() for each in own):
            kafka["replication"] = TopicChecks(settings, cluster, None).report()["replication"]
            return
        if cluster.count(topics.catalog):
            await catalog.catch_up()
        kafka |= TopicChecks(settings, cluster, catalog.layout).report()
        if catalog.layout:
            async with _checking(kafka, "progress") as findings:
                findings += await check_progress(settings, log, cluster)
            async with _checking(of_redis, "database"):
                of_redis |= await asyncio.to_thread(check_database, settings, catalog.layout.log_id)
        if not cluster.count(topics.baselines):
            catalog.activations.clear()  # Asking for a missing topic has some brokers create it.
        partitions = catalog.layout.partitions if catalog.layout else cluster.count(topics.episodes) or 1
        async with _checking(kafka, "input") as findings:
            findings += await InputSample(settings, BaselineStore(settings, log, catalog), partitions).check(
                log, cluster
            )
        if redis:
            async with _checking(of_redis, "state") as findings:
                findings += await check_state(settings, redis, log, cluster, catalog.layout)


@asynccontextmanager
async def _checking(
    report: Report, check: str, seconds: float = _CHECK_SECONDS
) -> AsyncIterator[list[Finding]]:
    findings: list[Finding] = []
    try:
        async with asyncio.timeout(seconds):
            yield findings
    except SurpriseError as error:
        findings.append(from_message(str(error)))
    except OUTAGES as error:
        findings.append(from_message(describe_outage(error).partition(": ")[2]))
    if findings:
        report.setdefault(check, []).extend(findings)


def doctor(settings: Settings) -> None:
    """It says how to fix each fault."""
    configure_logs("doctor", settings)
    levels: Counter[str] = Counter()
    for check, findings in asyncio.run(examine(settings)).items():
        for level, message, fix in findings:
            levels[level] += 1
            # Unwrapped, so that a command in a fix can be copied.
            out.print(plain(f"{level:<5}", _STYLES[level]), plain(f"{check:<12} {message}"), soft_wrap=True)
            if fix:
                out.print(plain(f"{'':<19}fix: {fix}", "cyan"), soft_wrap=True)
    out.print(f"\nFailures: {levels['fail']}. Warnings: {levels['warn']}.")
    raise typer.Exit(1 if levels["fail"] else 0)
