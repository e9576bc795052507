"""A steady, seeded stream of episodes from a plain Kafka client, with a copy for the checker."""

import itertools
import json
import threading
import time

import confluent_kafka

from stream.kafka.partitioning import home_partition
from tests.support.episodes import START, make_episodes

AGENTS = 400
TENANTS = ("default", "second")
BAD_RECORD = b'{"content": "cut of'

_BLOCK = 200


class Load(threading.Thread):
    """A fifth of the agents send to the wrong partition. Some records are bad, repeated or late."""

    def __init__(self, settings, folder, seed, rate):
        super().__init__(daemon=True)
        self._settings, self._seed, self._rate = settings, seed, rate
        self.copies = [folder / f"input-{lane}.jsonl" for lane in range(settings.partitions)]
        self.episodes = 0
        self.bad_positions, self.failures = set(), []
        self._finishing = threading.Event()
        self._producer = confluent_kafka.Producer(
            {
                "bootstrap.servers": settings.kafka,
                "enable.idempotence": True,
                "message.timeout.ms": 0,
                "queue.buffering.max.messages": 0,
                "reconnect.backoff.max.ms": 500,
                "log_level": 0,
            }
        )

    def run(self):
        began = time.monotonic()
        for block in itertools.count():
            self._send_block(block)
            self._producer.poll(0)
            if self._finishing.wait(began + self.episodes / self._rate - time.monotonic()):
                return

    def finish(self):
        self._finishing.set()
        self.join()
        assert self._producer.flush(300) == 0
        assert not self.failures, self.failures[:3]

    def _send_block(self, block):
        lanes = self._settings.partitions
        episodes = make_episodes(
            _BLOCK, agents=AGENTS, dimension=64, seed=[self._seed, block], prefix=f"{block}-", step=1,
            start=START + block * _BLOCK,
        )  # fmt: skip
        episodes[-1]["created_at"] -= 2_000
        copies = [[] for _ in range(lanes)]
        for episode in [*episodes, episodes[0]]:
            number = int(episode["agent_id"].rpartition("-")[2])
            line = json.dumps(episode | {"tenant": TENANTS[number % 4 == 0]})
            home = home_partition(episode["agent_id"], lanes)
            self._produce(line, (home + (number % 5 == 0)) % lanes, self._delivered)
            copies[home].append(line + "\n")
        self._produce(BAD_RECORD, block % lanes, self._delivered_bad)
        for path, lines in zip(self.copies, copies, strict=True):
            with path.open("a") as file:
                file.writelines(lines)
        self.episodes += _BLOCK

    def _produce(self, value, partition, callback):
        self._producer.produce(self._settings.topic, value, partition=partition, on_delivery=callback)

    def _delivered(self, error, _):
        if error:
            self.failures.append(error)

    def _delivered_bad(self, error, message):
        self._delivered(error, message)
        self.bad_positions.add((message.partition(), message.offset()))
