"""The processes that faults are aimed at."""

import sys
from contextlib import ExitStack

import redis
from confluent_kafka.admin import AdminClient, NewTopic

from stream.local.kafka import LocalKafka
from stream.local.ports import free_port
from stream.local.process import ChildProcess
from stream.local.redis import LocalRedis
from stream.local.stack import SERVICES
from stream.settings import Settings
from tests.support.system import ROOT, System, eventually, metric, probe

OTHER_SERVICES = [name for name in SERVICES if name != "worker"]


class Cluster:
    def __init__(self, folder, partitions, *, sabotage=None, kafka_address=None, services=OTHER_SERVICES):
        """With `kafka_address` it shares that broker, which must then not be restarted."""
        self.folder, self._sabotage, self._service_names = folder, sabotage, services
        self.kafka = None if kafka_address else LocalKafka(folder / "kafka", free_port())
        # Snapshots only, so that a crash loses the writes since the last one.
        self.redis = LocalRedis(
            folder / "redis", free_port(), options={"appendonly": "no", "save": "86400 1"}
        )
        self.settings = Settings(
            kafka=kafka_address or self.kafka.address,
            redis=self.redis.url,
            topic=f"chaos{self.redis.port}",
            otlp_topic=f"chaos{self.redis.port}.otlp",
            partitions=partitions,
            api_port=0,
            consolidation_interval_seconds=20,
            session_timeout_ms=4_000,
        )
        self.system = System(self.settings, folder, show_logs=False)
        self.workers, self.services = [], {}
        self._stack = ExitStack()

    def __enter__(self):
        with ExitStack() as stack:
            for server in filter(None, (self.kafka, self.redis, self.system)):
                stack.enter_context(server)
            self.redis_client = stack.enter_context(redis.Redis.from_url(self.redis.url))
            self.admin = AdminClient({"bootstrap.servers": self.settings.kafka, "log_level": 0})
            # Not compacted, so that the checker can still read the baselines that were replaced.
            self.admin.create_topics([NewTopic(self.system.topics.baselines, 1)])[
                self.system.topics.baselines
            ].result()
            self.system.create_topics()
            self.add_worker()
            self.add_worker()
            self.services = {name: self.system.start(name, wait=False) for name in self._service_names}
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.__exit__(*exception)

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
        """Every worker is ready and commits again. Nothing but a fault may have ended a process."""
        for worker in self.workers:
            self._until(worker, lambda each: '"event": "started"' in each.log_path.read_text())
            self._until(worker, self.is_ready)
            commits = metric(worker, "surprise_commits_total")
            self._until(worker, lambda each, before=commits: metric(each, "surprise_commits_total") > before)

    def is_ready(self, process):
        return probe(process, "/readyz").is_success

    def check_running(self):
        for process in [*self.workers, *self.services.values()]:
            assert process.is_running, process.failure(f"exited with code {process.exit_code}")

    def _until(self, worker, condition):
        eventually(lambda: self.check_running() or condition(worker), seconds=300)
