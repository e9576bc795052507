"""The Kafka brokers and Redis servers of a run: one of each, or replicated."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import confluent_kafka
import redis
from confluent_kafka.admin import AdminClient

from stream.local.servers import LocalKafka, LocalRedis, free_port, new_cluster_id

# Brokers here restart too often to repay Java's optimising compiler.
_SMALL_JVM = ("-Xmx320m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
# Only snapshots are kept, so that a crash loses the writes since the last one.
_SNAPSHOTS_ONLY = {"appendonly": "no", "save": "86400 1", "repl-diskless-sync-delay": 0}
MASTER_NAME = "Surprise"


def wait_until(condition, seconds, interval=0.1):
    """Return the first true result. A server that cannot be reached counts as false."""
    deadline = time.monotonic() + seconds
    while True:
        with suppress(redis.RedisError, confluent_kafka.KafkaException, OSError):
            if result := condition():
                return result
        assert time.monotonic() < deadline, f"{condition} did not hold within {seconds} s"
        time.sleep(interval)


class Brokers(ExitStack):
    """Each broker is also a controller. With three, every topic has three replicas and needs two."""

    def __init__(self, folder, count):
        super().__init__()
        ports = {number: (free_port(), free_port()) for number in range(1, count + 1)}
        shared = {
            "controller.quorum.voters": ",".join(f"{id_}@127.0.0.1:{own[1]}" for id_, own in ports.items()),
            "offsets.topic.replication.factor": count,
            "transaction.state.log.replication.factor": count,
            "transaction.state.log.min.isr": min(count, 2),
            "min.insync.replicas": min(count, 2),
            "broker.session.timeout.ms": 3_000,
            "replica.fetch.backoff.ms": 200,
            "leader.imbalance.check.interval.seconds": 20,
            "log.index.size.max.bytes": 256 * 1024,
            "num.network.threads": 2,
            "num.io.threads": 4,
        }
        cluster_id = new_cluster_id()
        self.nodes = {
            number: LocalKafka(
                folder / f"kafka-{number}",
                port,
                properties=shared
                | {
                    "node.id": number,
                    "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://127.0.0.1:{controller_port}",
                },
                java_options=_SMALL_JVM,
                cluster_id=cluster_id,
            )
            for number, (port, controller_port) in ports.items()
        }
        self.address = ",".join(node.address for node in self.nodes.values())

    def __enter__(self):
        for node in self.nodes.values():
            self.callback(node.kill)
        self._pool = self.enter_context(ThreadPoolExecutor())
        self._starts = [self._pool.submit(node.start) for node in self.nodes.values()]
        self._finish_starting()
        self.admin = AdminClient(
            {"bootstrap.servers": self.address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        )
        return self

    def start_in_background(self, broker):
        """Faults of other kinds go on while a broker starts and catches up."""
        self._starts.append(self._pool.submit(broker.start))

    def _finish_starting(self):
        while self._starts:
            self._starts.pop().result()

    def leader(self, topic, partition):
        """The broker that leads this partition, or None during an election."""
        return self.nodes.get(self.admin.list_topics(topic, 10).topics[topic].partitions[partition].leader)

    def are_in_sync(self):
        self._finish_starting()
        topics = self.admin.list_topics(timeout=3).topics.values()
        return all(len(each.isrs) == len(each.replicas) for own in topics for each in own.partitions.values())


class RedisServers(ExitStack):
    """One Redis, or a primary and a replica that a Sentinel watches."""

    def __init__(self, folder, *, replicated):
        super().__init__()
        self.nodes = [
            LocalRedis(folder / f"redis-{number}", free_port(), options=_SNAPSHOTS_ONLY)
            for number in range(1 + replicated)
        ]
        self.sentinel = LocalSentinel(folder / "sentinel", self.nodes[0]) if replicated else None
        self.settings = {"redis": self.nodes[0].url}
        if replicated:
            self.settings = {"redis": f"redis://{MASTER_NAME}/0", "redis_sentinels": self.sentinel.address}

    def __enter__(self):
        for node in self.nodes:
            self.callback(node.kill)
            node.start()
        if self.sentinel:
            call(self.nodes[1], "REPLICAOF", self.nodes[0].host, self.nodes[0].port)
            wait_until(lambda: call(self.nodes[1], "INFO").get("master_link_status") == "up", 60)
            self.enter_context(self.sentinel)
        return self

    @property
    def primary(self):
        if not self.sentinel:
            return self.nodes[0]
        _, port = call(self.sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME)
        return next(node for node in self.nodes if node.port == int(port))

    @property
    def replica(self):
        primary = self.primary
        return next(node for node in self.nodes if node is not primary)

    def are_in_sync(self):
        """Whether no failover is under way, and the Sentinel knows a replica that it could promote."""
        if not self.sentinel:
            return True
        with redis.Redis(self.sentinel.host, self.sentinel.port, protocol=2) as client:
            master, replicas = client.sentinel_master(MASTER_NAME), client.sentinel_slaves(MASTER_NAME)
        is_linked = call(self.replica, "INFO").get("master_link_status") == "up"
        return is_linked and [each["flags"] for each in (master, *replicas)] == ["master", "slave"]


class LocalSentinel(LocalRedis):
    """It decides alone, a second after the primary has gone. `lines` are added to its configuration."""

    _ready_line = "+monitor master"

    def __init__(self, data_dir, primary, lines=()):
        super().__init__(data_dir, free_port())
        self._lines = [
            f"bind {self.host}",
            f"port {self.port}",
            f"sentinel monitor {MASTER_NAME} {primary.host} {primary.port} 1",
            f"sentinel down-after-milliseconds {MASTER_NAME} 1000",
            f"sentinel failover-timeout {MASTER_NAME} 5000",
            *lines,
        ]

    def _prepare(self):
        (self.data_dir / "sentinel.conf").write_text("\n".join(self._lines) + "\n")
        return [super()._prepare()[0], "sentinel.conf", "--sentinel"]


def call(server, *words):
    with redis.Redis(server.host, server.port, protocol=2, retry=None) as client:
        return client.execute_command(*words)
