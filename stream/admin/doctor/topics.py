"""The brokers' topics, compared with what the services need of them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import astuple, dataclass
from typing import Any

from aiokafka import TopicPartition
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.errors import KafkaError

from stream.admin.doctor import Finding, Report, fail, listed, ok, warn
from stream.runtime.kafka.topics import (
    DAY_MS,
    Topics,
    describe_new_topic,
    open_admin,
    readable_configs,
    retention_days,
    try_creating,
)
from stream.schema.internal import Layout
from stream.settings import Settings

_RECORD_BYTES = 1024 * 1024
_START = "start any service, which creates what is missing"
# Kafka creates its own topics at first use, with as many replicas as these settings say.
KAFKAS_TOPICS = {
    "__transaction_state": "transaction.state.log.replication.factor",
    "__consumer_offsets": "offsets.topic.replication.factor",
}


@dataclass
class Cluster:
    brokers: int
    # Each partition's `leader`, `replicas` and `isr`, for those of our topics that exist.
    partitions: dict[str, list[dict[str, Any]]]
    # Topics whose settings we may not read are left out.
    configs: dict[str, dict[str, str]]
    # The replication setting and its value, for Kafka's own topics that do not exist yet.
    awaited_replicas: dict[str, int]
    # Why each of our missing topics could not be created, or None if it could.
    missing: dict[str, str | None]

    def count(self, topic: str) -> int:
        return len(self.partitions.get(topic, ()))

    def of(self, *topics: str) -> list[TopicPartition]:
        return [TopicPartition(topic, each) for topic in topics for each in range(self.count(topic))]


async def describe_cluster(settings: Settings) -> Cluster:
    ours = astuple(Topics.of(settings))
    async with open_admin(settings) as admin:
        brokers = (await admin.describe_cluster())["brokers"]
        # Naming topics in the request would have some brokers create them.
        every = {topic["topic"]: topic["partitions"] for topic in await admin.describe_topics()}
        partitions = {name: every[name] for name in ours if every.get(name)}
        configs = await readable_configs(admin, partitions)
        node = str(brokers[0]["node_id"])
        broker = {}
        with suppress(KafkaError):  # Some hosted brokers refuse to describe themselves.
            broker = (await readable_configs(admin, [node], ConfigResourceType.BROKER)).get(node, {})
        missing = dict.fromkeys([name for name in ours if name not in partitions], 1)
        refusals = await try_creating(admin, settings, missing, validate_only=True)
    awaited = {
        key: int(broker[key]) for name, key in KAFKAS_TOPICS.items() if name not in every and broker.get(key)
    }
    return Cluster(len(brokers), partitions, configs, awaited, {name: refusals.get(name) for name in missing})


class TopicChecks:
    def __init__(self, settings: Settings, cluster: Cluster, layout: Layout | None) -> None:
        self._settings, self._cluster, self._layout = settings, cluster, layout
        self._topics = Topics.of(settings)

    def report(self) -> Report:
        cluster = self._cluster
        report = {"topics": _or_ok(self._existence(), f"all {len(cluster.partitions)} exist")}
        if self._layout:
            wanted = self._layout.partitions
            report["partitions"] = _or_ok(
                self._partitions(wanted), f"{wanted}, so as many workers can share the work"
            )
        if self._topics.history in cluster.configs:
            covered = f"history covers the {self._settings.training_days} days of training"
            report["retention"] = _or_ok(self._retention(), covered)
        if cluster.configs:
            report["compaction"] = _or_ok(self._compaction(), "on where it is needed, and nowhere else")
            report["record size"] = _or_ok(self._record_size(), "every topic takes 1 MiB")
        spread = (
            "one broker, so one copy of each record" if cluster.brokers == 1 else "all replicas are in sync"
        )
        report["replication"] = _or_ok([*self._availability(), *self._durability()], spread)
        return report

    def _existence(self) -> Iterator[Finding]:
        cluster, missing = self._cluster, self._cluster.missing
        if refused := {name: why for name, why in missing.items() if why}:
            yield fail(
                f"{listed(refused)} cannot be seen or created: {next(iter(refused.values()))}",
                "grant the ACLs in docs/security.md, check the settings replication and topic_configs, or "
                f"create them yourself: {self._how_to_create(refused)}",
            )
        elif missing and self._layout:
            yield fail(f"missing: {listed(missing)}", f"{_START}; what a deleted topic held is lost")
        elif not self._layout and cluster.count(self._topics.history):
            yield fail(
                f"{self._topics.catalog} is missing or empty, so the list of baselines and erasures is lost",
                f"{_START}, run `surprise-stream rebuild`, and repeat every `erase`",
            )
        elif not self._layout:
            yield warn(f"no service has run for {self._topics.episodes} yet", _START)
        if hidden := [name for name in cluster.partitions if name not in cluster.configs]:
            yield warn(f"the settings of {listed(hidden)} cannot be read", "grant DescribeConfigs on them")

    def _how_to_create(self, names: Iterable[str]) -> str:
        partitions = self._layout.partitions if self._layout else self._settings.partitions
        alike: dict[str, list[str]] = {}
        for name in names:
            count = 1 if name in self._topics.single else partitions
            alike.setdefault(describe_new_topic(self._settings, name, count), []).append(name)
        return "; ".join(f"{', '.join(each)} with {needs}" for needs, each in alike.items())

    def _partitions(self, wanted: int) -> Iterator[Finding]:
        topics, count = self._topics, self._cluster.count
        if short := [name for name in topics.per_partition if 0 < count(name) < wanted]:
            yield fail(
                f"fewer than {wanted} partitions in {listed(short)}", "start any service, which adds them"
            )
        for name in (topics.episodes, topics.otlp):
            if count(name) > wanted:
                yield warn(
                    f"{name} has {count(name)} partitions, and agents are spread over {wanted} for good; "
                    f"all are read, but by {wanted} workers at most",
                    "nothing is lost; for more workers, start a deployment with another `topic`",
                )
            elif 0 < count(name) < wanted:
                yield warn(
                    f"{name} has {count(name)} of {wanted} partitions, so most episodes are forwarded",
                    f"kafka-topics.sh --alter --topic {name} --partitions {wanted}",
                )
        if "partitions" in self._settings.model_fields_set and self._settings.partitions != wanted:
            yield warn(
                f"the setting partitions is {self._settings.partitions}, but the first start fixed {wanted}",
                f"set it to {wanted}, or start a deployment with another `topic`",
            )

    def _retention(self) -> Iterator[Finding]:
        history, days = self._topics.history, self._settings.training_days
        config = self._cluster.configs[history]
        long_enough = f"retention.ms={retention_days(self._settings) * DAY_MS}"
        if 0 <= (kept := _number(config, "retention.ms") / DAY_MS) < days:
            yield fail(
                f"{history} keeps {kept:.3g} days, and baselines are trained on {days}",
                f"lower the setting training_days, or {_alter([history], long_enough)}",
            )
        if (size := _number(config, "retention.bytes")) >= 0:
            yield warn(
                f"{history} keeps {size:,} bytes a partition, which may be less than {days} days",
                _alter([history], "retention.bytes=-1"),
            )
        if brief := self._where(
            self._topics.inputs, lambda each: 0 <= _number(each, "retention.ms") < DAY_MS
        ):
            yield warn(
                f"under a day is kept in {listed(brief)}, so a longer outage loses episodes",
                _alter(brief, long_enough),
            )

    def _compaction(self) -> Iterator[Finding]:
        compacted = self._topics.compacted
        if expiring := self._where(compacted, lambda each: each.get("cleanup.policy") != "compact"):
            yield fail(
                f"retention will delete state that is still needed from {listed(expiring)}",
                _alter(expiring, "cleanup.policy=compact"),
            )
        logs = [name for name in self._cluster.configs if name not in compacted]
        if wrongly_compacted := self._where(logs, lambda each: "compact" in each.get("cleanup.policy", "")):
            yield fail(
                f"compaction keeps only each agent's last record in {listed(wrongly_compacted)}",
                _alter(wrongly_compacted, "cleanup.policy=delete"),
            )

    def _record_size(self) -> Iterator[Finding]:
        small = self._where(
            self._cluster.configs, lambda each: 0 <= _number(each, "max.message.bytes") < _RECORD_BYTES
        )
        for names, say, effect in (
            ([name for name in small if name not in self._producers_topics], fail, "stops its partition"),
            ([name for name in small if name in self._producers_topics], warn, "is refused"),
        ):
            if names:
                yield say(
                    f"max.message.bytes is under 1 MiB for {listed(names)}; a larger batch {effect}",
                    _alter(names, f"max.message.bytes={_RECORD_BYTES + 12}"),
                )

    def _availability(self) -> Iterator[Finding]:
        cluster = self._cluster
        for setting, replicas in cluster.awaited_replicas.items():
            if replicas > cluster.brokers:
                yield fail(
                    f"{setting} is {replicas} with {cluster.brokers} brokers, so workers cannot start",
                    f"add brokers, or set it and transaction.state.log.min.isr to {cluster.brokers} on each",
                )
        stopped, behind = [], []
        for name, partitions in cluster.partitions.items():
            least = _number(cluster.configs.get(name, {}), "min.insync.replicas")
            if any(p["leader"] < 0 or len(p["isr"]) < min(least, len(p["replicas"])) for p in partitions):
                stopped.append(name)
            elif any(len(p["isr"]) < len(p["replicas"]) for p in partitions):
                behind.append(name)
        if stopped:
            yield fail(
                f"too few replicas are in sync to write to {listed(stopped)}", "bring the brokers back"
            )
        if behind:
            yield warn(f"replicas are out of sync in {listed(behind)}", "bring the brokers back")

    def _durability(self) -> Iterator[Finding]:
        cluster = self._cluster
        copies = {name: min(len(p["replicas"]) for p in each) for name, each in cluster.partitions.items()}
        if cluster.brokers > 1 and (lone := [name for name in copies if copies[name] == 1]):
            yield warn(
                f"there is one copy of {listed(lone)}", "add replicas with kafka-reassign-partitions.sh"
            )
        tripled = [name for name in copies if copies[name] >= 3]
        if weak := self._where(tripled, lambda each: _number(each, "min.insync.replicas") == 1):
            yield warn(
                f"one replica may confirm a write to {listed(weak)}", _alter(weak, "min.insync.replicas=2")
            )
        if unclean := self._where(copies, lambda each: each.get("unclean.leader.election.enable") == "true"):
            yield warn(
                f"a replica that lacks committed records may come to lead {listed(unclean)}",
                _alter(unclean, "unclean.leader.election.enable=false"),
            )

    @property
    def _producers_topics(self) -> tuple[str, str]:
        return self._topics.episodes, self._topics.otlp

    def _where(self, names: Iterable[str], holds: Callable[[dict[str, str]], bool]) -> list[str]:
        configs = self._cluster.configs
        return [name for name in names if name in configs and holds(configs[name])]


def _or_ok(problems: Iterable[Finding], otherwise: str) -> list[Finding]:
    return list(problems) or [ok(otherwise)]


def _number(config: dict[str, str], key: str) -> int:
    return int(config.get(key) or -1)


def _alter(names: list[str], setting: str) -> str:
    command = f"kafka-configs.sh --alter --add-config {setting} --topic"
    return f"{command} {names[0]}" if len(names) == 1 else f"for each, {command} NAME"
