"""Each private part of Faust and aiokafka that stream/runtime/compat uses is exercised here."""

import asyncio
import inspect
import struct
from contextlib import closing

import confluent_kafka
import pytest
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, Fetcher, PartitionRecords
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record import MemoryRecords

from stream.runtime.compat import faust_app
from stream.runtime.compat.fetch import accept_empty_control_batches
from stream.runtime.compat.outbox import Outbox
from tests.runtime.copier import until

OVERRIDES = {
    faust_app._Thread: ["_create_worker_consumer", "on_start"],
    faust_app._Consumer: [
        "_new_consumer_thread",
        "getmany",
        "track_message",
        "highwater",
        "perform_seek",
        "commit",
        "verify_all_partitions_active",
    ],
    faust_app.ChunkedApp: ["on_started", "_new_transport", "_create_directories"],
    faust_app.ChunkedApp.BootStrategy: ["kafka_consumer"],
}


@pytest.mark.parametrize(
    ("ours", "name"), [(ours, name) for ours, names in OVERRIDES.items() for name in names]
)
def test_each_override_replaces_a_method_with_the_same_parameters(ours, name):
    replaced = getattr(ours.__base__, name)
    assert list(inspect.signature(vars(ours)[name]).parameters) == list(
        inspect.signature(replaced).parameters
    )


class Reader:
    """It asks for one offset of one partition, and notes all that it is told."""

    def __init__(self):
        self.offsets, self.chunks, self.partitions, self.lost, self.polls = {}, [], set(), set(), 0

    async def wanted(self, is_delivering):
        await asyncio.sleep(0.02)
        return self.offsets

    def assigned(self, partitions):
        self.partitions = partitions

    def out_of_range(self, partitions):
        self.lost |= partitions

    def polled(self):
        self.polls += 1

    def group_failed(self, error):
        pass

    async def agent(self, polls):
        async for chunks in polls:
            self.chunks += chunks
            self.offsets = {}

    async def fetch(self, partition, offset):
        self.chunks, self.offsets = [], {partition: offset}
        return await until(lambda: next((each for each in self.chunks if each.start == offset), None))


async def test_the_agent_gets_bare_records_from_any_offset_and_faust_keeps_nothing(
    deployment, system, tmp_path, monkeypatch
):
    (folder := tmp_path / "empty").mkdir()
    monkeypatch.chdir(folder)
    partition, reader = TopicPartition(deployment.topics.episodes, 1), Reader()
    await asyncio.to_thread(system.send, [b"a", b"b", b"c"], partition=1)
    app = faust_app.ChunkedApp(group := deployment.name("contract"), deployment.settings, 3, reader)
    app.agent(app.chunks_of([partition.topic]), name="reader")(reader.agent)
    options = {"bootstrap.servers": deployment.settings.kafka, "group.id": group}

    with closing(confluent_kafka.Consumer(options)) as observer:

        def committed():
            return observer.committed([confluent_kafka.TopicPartition(*partition)])[0].offset

        async with app.running():
            await until(lambda: reader.polls and len(reader.partitions) == 3)
            chunk = await reader.fetch(partition, 1)
            assert (chunk.end, [record.value for record in chunk.records]) == (3, [b"b", b"c"])
            assert not isinstance(chunk.records[0], ConsumerRecord)
            # Faust would drop what lies before the last offset that it has seen.
            assert len((await reader.fetch(partition, 0)).records) == 3
            # It would also move on silently from an offset that does not exist.
            reader.offsets = {partition: 99}
            assert await until(lambda: reader.lost) == {partition}
            assert committed() == confluent_kafka.OFFSET_INVALID
            await app.report_offsets({partition: 2})
        assert committed() == 2
        assert not [topic for topic in observer.list_topics().topics if topic.startswith(group)]
    assert not list(folder.iterdir())


def test_each_fetch_reads_the_wait_that_we_set():
    assert "self._fetch_max_wait_ms" in inspect.getsource(Fetcher._get_actions_per_node)


def test_a_reader_steps_over_a_control_batch_that_compaction_has_emptied():
    transactional_control = 0x30
    empty = struct.pack(">qiibIhiqqqhii", 7, 49, 0, 2, 0, transactional_control, 0, 0, 0, 1, 0, -1, 0)
    accept_empty_control_batches()
    records = PartitionRecords(None, MemoryRecords(empty), [], 7, None, None, False, READ_COMMITTED)
    assert (list(records), records.next_fetch_offset) == ([], 8)


def test_an_outbox_packs_batches_that_aiokafka_counts_and_reads():
    outbox, partition = Outbox(lambda: BatchBuilder(1_000, 0), published_at=5), TopicPartition("t", 0)
    records = [(b"k", bytes([size % 256]) * size, [("h", b"v")]) for size in (400, 401, 402, 5_000, 1)]
    outbox.add(partition, records[:1])
    outbox.add(partition, iter(records[1:]))
    outbox.add(TopicPartition("t", 1), [])

    assert list(outbox.batches) == [partition]
    assert [batch.record_count() for batch in outbox.batches[partition]] == [2, 1, 1, 1]
    read = [
        record
        for batch in outbox.batches[partition]
        for record in MemoryRecords(bytes(batch._build())).next_batch()
    ]
    assert [(each.key, each.value, each.headers) for each in read] == records
    assert [(each.offset, each.timestamp) for each in read] == [(at, 5_000) for at in (0, 1, 0, 0, 0)]
