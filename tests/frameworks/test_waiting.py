"""Spans that wait for their parents in a real worker."""

import json
from types import SimpleNamespace

from aiokafka import TopicPartition

from stream.ingest.otlp import split
from stream.runtime.kafka.traces import trace_records
from stream.runtime.processor import Batch
from stream.schema.internal import Checkpoint, Erasure, Origin, Position
from stream.services.spans import SpanProcessor
from tests.ingest.test_otlp_runs import run, span, tool
from tests.support.system import eventually, metric


def export(*spans):
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": list(spans)}]}]}).encode()


def test_waiting_spans_outlive_a_crash_but_not_an_erasure_or_their_time(system):
    def send(*spans, partition=0):
        system.send([export(*spans)], topic=system.topics.otlp, partition=partition)

    send(span(2, 1, 1, 2, tool("done"), trace=9), span(1, 0, 0, 3, run("kept", None, "First."), trace=9))
    worker = system.start("worker")
    system.read(system.topics.scored, 2)
    send(*(span(2, 1, 1, 2, tool(name), trace=trace) for trace, name in enumerate(["a", "b", "orphan"], 1)))
    eventually(lambda: metric(worker, "surprise_waiting_traces") == 3)
    eventually(lambda: sum("orphan" in str(each) for each in system.read(system.topics.waiting, 0)))
    worker.kill()

    system.run("erase", "--tenant", "default", "--agent-id", "erased")
    parents = [
        span(1, 0, 0, 3, run(name, None, "Done."), trace=n) for n, name in [(1, "kept"), (2, "erased")]
    ]
    send(*parents, partition=1)
    worker = system.start("worker", span_wait_seconds=5)
    assert sorted((each["agent_id"], each["content"]) for each in system.read(system.topics.scored, 6)) == [
        ("default", "orphan -> found"),
        ("erased", "Done."),
        ("kept", "Done."),
        ("kept", "First."),
        ("kept", "a -> found"),
        ("kept", "done -> found"),
    ]
    assert metric(worker, "surprise_incomplete_traces_total", reason="time") == 1
    assert metric(worker, "surprise_passed_over_total", reason="erased") == 1


async def test_an_erasure_spares_the_spans_of_a_topic_that_was_made_again(deployment):
    otlp, source = deployment.topics.otlp, TopicPartition(deployment.topics.traces, 0)
    await deployment.catalog.put(Erasure(tenant="default", agent_id=None, at=1.7e9, input_ends={otlp: [9]}))
    raw = export(span(2, 1, 1, 2, tool("done"), trace=9), span(1, 0, 0, 3, run("a", None, "Hi."), trace=9))
    checkpoints = {0: Checkpoint(positions=[Position(source.topic, 0, 0)])}

    async def forwarded(recreated_at):
        origin = Origin(1, otlp, 0, 0, 1_720_000_000_000, "")
        [(key, value, _)] = trace_records(split(raw, "here"), origin, 1, recreated_at)[0]
        record, topics = SimpleNamespace(key=key, value=value, offset=0, timestamp=0), []
        outbox = SimpleNamespace(add=lambda partition, _: topics.append(partition.topic))
        processor = SpanProcessor(deployment, [0])
        await processor.restore(checkpoints)
        await processor.process(Batch({source: [record]}, checkpoints, outbox))
        return topics.count(deployment.topics.forwarded)

    assert (await forwarded(0), await forwarded(1.71e9)) == (0, 2)
