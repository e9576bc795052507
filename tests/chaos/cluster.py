"""The processes that faults are aimed at."""

import http.client
import re
import sys
from contextlib import ExitStack, closing

from confluent_kafka.admin import AdminClient, NewTopic

from stream.local.process import ChildProcess
from stream.local.servers import free_port
from stream.local.stack import SERVICES
from stream.settings import Settings
from tests.chaos.servers import Brokers, RedisServers, wait_until
from tests.support.postgres import LocalPostgres
from tests.support.system import ROOT, System

OTHER_SERVICES = [name for name in SERVICES if name != "worker"]


class Cluster(ExitStack):
    """With `kafka_address` it shares that broker, which must then not be restarted."""

    def __init__(
        self,
        folder,
        partitions,
        *,
        replicated=False,
        postgresql=False,
        sabotage=None,
        kafka_address=None,
        services=OTHER_SERVICES,
        session_timeout_ms=3_000,
        timeout=300,
    ):
        super().__init__()
        self.folder, self.timeout = folder, timeout
        self._sabotage, self._service_names = sabotage, services
        self.kafka = None if kafka_address else Brokers(folder, 3 if replicated else 1)
        self.redis = RedisServers(folder, replicated=replicated)
        self.postgres = LocalPostgres(folder / "postgres", free_port()) if replicated or postgresql else None
        topic = f"chaos{self.redis.nodes[0].port}"
        self.settings = Settings(
            kafka=kafka_address or self.kafka.address,
            **self.redis.settings,
            topic=topic,
            otlp_topic=f"{topic}.otlp",
            partitions=partitions,
            api_port=0,
            database=self.postgres.url() if self.postgres else str(folder / "analytics.sqlite"),
            consolidation_interval_seconds=20,
            session_timeout_ms=session_timeout_ms,
        )
        self.system = System(self.settings, folder, show_logs=False)
        self.workers, self.services = [], {}

    def __enter__(self):
        with ExitStack() as stack:
            for part in filter(None, (self.kafka, self.redis, self.postgres, self.system)):
                stack.enter_context(part)
            # The baselines are not compacted, so that the checker can read those that were replaced.
            admin = AdminClient({"bootstrap.servers": self.settings.kafka, "log_level": 0})
            baselines = NewTopic(self.system.topics.baselines, 1, len(self.kafka.nodes) if self.kafka else 1)
            admin.create_topics([baselines])[baselines.topic].result()
            self.system.create_topics()
            self.add_worker()
            self.add_worker()
            self.services = {name: self.system.start(name, wait=False) for name in self._service_names}
            if self.postgres and "api" in self.services:
                self.services["second api"] = self.system.start("api", wait=False)
            self.push(stack.pop_all())
        return self

    def add_worker(self, order=None):
        log_path = self.folder / f"worker-{len(self.system.processes)}.log"
        orders = log_path.with_suffix(".orders")
        if order:
            orders.write_text(order)
        command = [sys.executable, "-m", "tests.chaos.worker", orders, *filter(None, [self._sabotage])]
        worker = ChildProcess("worker", command, log_path, self.settings.as_environment(), cwd=ROOT)
        worker.orders = orders
        self.system.processes.append(worker)
        self.workers.append(worker)
        worker.start()
        return worker

    def until_working(self):
        """Wait until every worker is ready and commits again."""
        self.until(lambda: all(map(is_ready, self.workers)))
        before = self.until(lambda: {each: metric(each, "surprise_commits_total") for each in self.workers})
        self.until(lambda: all(metric(each, "surprise_commits_total") > before[each] for each in before))

    def until(self, condition):
        """Wait for a true result. Meanwhile, nothing but a fault may end a process."""
        return wait_until(lambda: self.check_running() or condition(), self.timeout)

    def check_running(self):
        for process in [*self.workers, *self.services.values()]:
            assert process.is_running, process.failure(f"exited with code {process.exit_code}")


def is_ready(process):
    return _get(process, "/readyz")[0] == 200


def metric(process, name):
    samples = re.findall(rf"^{name}(?:{{.*}})? (\S+)$", _get(process, "/metrics")[1], re.MULTILINE)
    assert samples, f"{process.name} has no metric {name}"
    return sum(map(float, samples))


def _get(process, path):
    """This is polled all through a run, and a fuller HTTP client would take a good share of a core."""
    if not (port := re.search(r'"metrics_port": (\d+)', process.log_path.read_text())):
        raise ConnectionRefusedError(f"{process.name} is starting")
    with closing(http.client.HTTPConnection("127.0.0.1", int(port[1]), timeout=30)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read().decode()
