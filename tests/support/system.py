"""Real service processes on a real broker, driven from outside with a plain Kafka client."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

import confluent_kafka
import httpx
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource
from prometheus_client.parser import text_string_to_metric_families

from stream.baselines.active import publish_baselines
from stream.local.stack import create_topics, service_process, wait_until_ready
from stream.runtime.deployment import operate
from stream.runtime.kafka.topics import Topics
from stream.settings import Settings
from tests.support.forking import ForkedService, run_forked

ROOT = Path(__file__).resolve().parents[2]
TIMEOUT = 90
# Only pytest forks. Benchmarks measure memory and start-up, so they need processes like a user's.
IS_FORKING = "PYTEST_VERSION" in os.environ

# A new client would load the system's certificates at every poll.
_HTTP = httpx.Client(trust_env=False, timeout=30)


def changed(settings, **changes):
    return Settings(**settings.model_dump(exclude_unset=True) | changes)


def eventually(check, seconds=TIMEOUT):
    """The first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result


def run_cli(*arguments, settings=None, stdin=None, cwd=None):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "COLUMNS": "200"}
    environment |= settings.as_environment() if settings else {}
    if IS_FORKING and "PYTHONPROFILEIMPORTTIME" not in environment:
        return run_forked(list(map(str, arguments)), environment, stdin, cwd)
    command = [sys.executable, "-m", "stream", *map(str, arguments)]
    return subprocess.run(command, env=environment, input=stdin, cwd=cwd, capture_output=True, text=True)


def probe(service, path):
    port = re.findall(r'"metrics_port": (\d+)', service.log_path.read_text())[-1]
    return _HTTP.get(f"http://127.0.0.1:{port}{path}")


def metric(service, name, **labels):
    """The sum of the samples that have these labels."""
    families = text_string_to_metric_families(probe(service, "/metrics").text)
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    assert samples, f"{service.name} has no metric {name}"
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class System:
    def __init__(self, settings, folder, show_logs=True):
        self._show_logs = show_logs
        self.settings, self.folder, self.topics = settings, folder, Topics.of(settings)
        self.processes = []
        self._stack = ExitStack()
        self._readers = {}
        self._has_topics = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in self.processes:
            process.kill()
            if self._show_logs:
                print(f"--- {process.log_path.name}\n{process.log_tail(15)}")
        self._stack.close()

    def create_topics(self):
        if not self._has_topics:
            create_topics(self.settings)
            self._has_topics = True

    def forget_topics(self):
        """After deleting some."""
        self._has_topics, self._readers = False, {}

    def start(self, name, *, wait=True, **changes):
        log_path = self.folder / f"{name}-{len(self.processes)}.log"
        settings = changed(self.settings, **changes)
        if IS_FORKING:
            process = ForkedService(name, [name], log_path, settings.as_environment())
        else:
            process = service_process(name, settings, log_path)
        self.processes.append(process)
        process.start()
        if wait:
            wait_until_ready(process)
        return process

    def run(self, *arguments, check=True, stdin=None):
        result = run_cli(*arguments, settings=self.settings, stdin=stdin, cwd=self.folder)
        assert not check or result.returncode == 0, result.stderr
        return result

    def publish(self, baselines):
        asyncio.run(publish_baselines(self.settings, baselines))
        return baselines

    def operate(self, action):
        """Call an async function with the Deployment."""
        return operate(self.settings, action)

    def send(self, records, *, topic=None, partition=-1, timestamp=0, **config):
        """Dicts as JSON, keyed by agent and placed as Java's client would. Bytes and None as they are."""
        self.create_topics()
        failures = []
        config = {"partitioner": "murmur2_random", "enable.idempotence": True, **config}
        producer = confluent_kafka.Producer({"bootstrap.servers": self.settings.kafka, **config})
        for record in records:
            key = str(record.get("agent_id") or "default") if isinstance(record, dict) else None
            value = json.dumps(record) if isinstance(record, dict) else record
            producer.produce(
                topic or self.topics.episodes,
                value,
                key,
                partition,
                lambda error, _: failures.append(error),
                timestamp=timestamp,
            )
        assert producer.flush(TIMEOUT) == 0
        assert not any(failures), failures

    def configure(self, topic, values):
        """Change a topic's settings, and wait until the broker has them."""
        admin = AdminClient({"bootstrap.servers": self.settings.kafka})
        entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in values.items()]
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        admin.incremental_alter_configs([resource])[resource].result(TIMEOUT)

        def is_applied():
            found = admin.describe_configs([resource])[resource].result(TIMEOUT)
            return all(found[name].value == value for name, value in values.items())

        eventually(is_applied)

    def truncate(self, topic):
        """Delete all that the topic holds, as retention would."""
        admin = AdminClient({"bootstrap.servers": self.settings.kafka})
        numbers = admin.list_topics(topic, TIMEOUT).topics[topic].partitions
        ends = [confluent_kafka.TopicPartition(topic, each, confluent_kafka.OFFSET_END) for each in numbers]
        for deleted in admin.delete_records(ends).values():
            deleted.result(TIMEOUT)

    def read(self, topic, count):
        """All committed values of the topic so far, as JSON, once there are at least `count`."""
        consumer, values = self._reader(topic)
        deadline = time.monotonic() + TIMEOUT
        while (batch := consumer.consume(10_000, 0.1)) or len(values) < count:
            values += [json.loads(each.value()) for each in batch if not each.error() and each.value()]
            assert time.monotonic() < deadline, f"{topic} has {len(values)} of {count} records"
        return list(values)

    def _reader(self, topic):
        if topic not in self._readers:
            self.create_topics()
            consumer = confluent_kafka.Consumer(
                {
                    "bootstrap.servers": self.settings.kafka,
                    "group.id": uuid.uuid4().hex,
                    "enable.auto.commit": False,
                    "auto.offset.reset": "earliest",
                    "isolation.level": "read_committed",
                    "fetch.wait.max.ms": 50,
                    "log_level": 0,
                }
            )
            self._stack.callback(consumer.close)
            partitions = consumer.list_topics(topic, TIMEOUT).topics[topic].partitions
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, each, start) for each in partitions])
            self._readers[topic] = consumer, []
        return self._readers[topic]
