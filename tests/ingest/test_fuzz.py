"""Whatever arrives gives episodes or rejections, and what is accepted can be scored and published."""

import gzip
import json
import os
from contextlib import suppress
from itertools import count

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from stream.errors import RejectedError, SurpriseError
from stream.ingest.files import FileRecord, read_records
from stream.ingest.otlp import unpack_spans
from stream.ingest.records import unpack
from stream.library.scoring import Learner, OfflineScoring
from stream.schema.episode import Episode
from stream.scoring.engine import Engine
from stream.settings import Settings
from tests.ingest.expected import SAMPLES
from tests.ingest.spans import AGENT, TOOL, Recorder, request_of

fuzz = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")),
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
lines = count(1)

texts = st.text(max_size=8) | st.sampled_from(["\ud83d", "a\0b", "Error: x", "x" * 257, '{"error": 1}', "[{"])
numbers = st.floats() | st.sampled_from([0, -1, 1, 0.5, 2**63, -(2**64), 10**30, 10**400, 1e-320, 3.5e38])
anything = st.recursive(
    st.none() | st.booleans() | numbers | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
shares = st.floats(0, 1)
TIMES = ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1970-01-01", "9" * 200, "2025-W01-1"]
times = st.sampled_from([*TIMES, 1.7e9, 1.7e12, 1.7e18]) | numbers


def mostly(fitting):
    """One value in eight is arbitrary, so that many records get past the decoder."""
    return st.integers(0, 7).flatmap(lambda draw: anything if draw == 7 else fitting)


def objects(required=None, **fields):
    optional = {key: mostly(value) for key, value in fields.items()}
    return st.fixed_dictionaries(required or {}, optional=optional)


def lists(items):
    return st.lists(items, max_size=3)


COMMON = {
    "id": texts | numbers,
    "tenant": st.sampled_from(["", "t", 1]),
    "agent_id": texts,
    "created_at": times,
    "metadata": st.dictionaries(st.just("context") | texts, anything, max_size=2),
    "trace": objects(
        success=st.booleans(),
        confidence=shares,
        error_message=texts,
        tool_results=st.dictionaries(texts, st.booleans(), max_size=2),
        steps=lists(objects(success=st.booleans(), tool=texts)),
    ),
}
plain = objects(
    {"content": mostly(texts)},
    embedding=st.lists(numbers, min_size=2, max_size=2)
    | st.sampled_from(["AADAfwAAgD8=", "AQAAAAAAAAA=", ""]),
    somatic_7d=objects(valence=shares, arousal=numbers, other=anything),
    emotional_8d=objects(joy=shares),
    salience_score=shares,
    context_state=texts,
    **COMMON,
)
MESSAGE = {
    "content": texts | lists(objects(type=st.sampled_from(["text", "image_url"]), text=texts)),
    "tool_calls": lists(objects(id=texts, function=objects(name=texts, arguments=anything))),
    "tool_call_id": texts,
    "name": texts,
}
ROLE = {"role": mostly(st.sampled_from(["user", "assistant", "tool", "system"]))}
messages = lists(mostly(objects(ROLE, **MESSAGE)))
chats = objects(ROLE, **MESSAGE, **COMMON) | objects({"messages": messages}, **COMMON) | messages

ATTRIBUTES = ["gen_ai.agent.id", "gen_ai.tool.name", "gen_ai.tool.call.result", "error.type", "input.value"]
span_messages = lists(
    objects(role=st.just("user"), parts=lists(objects(type=st.just("text"), content=texts)))
)
requests = st.builds(
    lambda kind, attributes, span: request_of(kind | attributes, **span),
    st.sampled_from([TOOL, AGENT]),
    objects(**dict.fromkeys(ATTRIBUTES, texts), **{"gen_ai.input.messages": span_messages}),
    objects(
        spanId=st.sampled_from(["ab", "00", "qw==", "="]),
        parentSpanId=st.just("ab"),
        name=texts,
        startTimeUnixNano=numbers,
        endTimeUnixNano=st.sampled_from(["1700000000000000000", 2**63 - 1, 1]),
        status=objects(code=st.just(2), message=texts),
    ),
)
PROTOBUF = Recorder().add(TOOL | {"error.type": "x"}).add(AGENT).request().SerializeToString()


@st.composite
def damaged(draw, raws):
    raw = draw(raws)
    at = draw(st.integers(0, len(raw)))
    return raw[:at] + draw(st.binary(max_size=3)) + raw[at + draw(st.sampled_from([0, 1, 1, 3, len(raw)])) :]


def encoded(documents):
    return documents.map(lambda document: json.dumps(document).encode())


@pytest.fixture(scope="module")
def scoring():
    """Learns as it reads, so that training meets the same input."""
    config = Settings()
    engine = Engine(config)
    engine.embedder.embed = lambda texts: np.ones((len(texts), 2), np.float32)
    return OfflineScoring(engine, Learner(config))


def check(unpacked, scoring):
    assert len({fallback_id for _, _, fallback_id in unpacked}) == len(unpacked)
    for found, plain_json, fallback_id in unpacked:
        if isinstance(found, RejectedError):
            assert 0 < len(msgspec.json.encode(str(found))) < 4_000
            continue
        assert isinstance(found, Episode)
        assert list(unpack(plain_json, fallback_id)) == [(found, plain_json, fallback_id)]
        [batch] = scoring.score([FileRecord(next(lines), plain_json)])
        assert len(batch.scored) + len(batch.bad) + batch.repeats == 1
        msgspec.json.encode([str(bad.error) for bad in batch.bad])
        for output in (*batch.scored, *batch.ticks):
            # NaN would be written as null, which the output's own type refuses.
            msgspec.json.decode(msgspec.json.encode(output), type=type(output))


@pytest.mark.parametrize("documents", [plain, chats, requests], ids=["plain", "chat", "otlp_json"])
@fuzz
@given(data=st.data(), prefix=st.sampled_from([b"", b"", b"\0\0\0\0\1"]))
def test_json_records(documents, scoring, data, prefix):
    check(unpack(prefix + data.draw(encoded(documents)), "here"), scoring)


@fuzz
@given(raw=damaged(encoded(plain | chats | requests)) | st.binary(max_size=20))
def test_damaged_records(raw, scoring):
    check(unpack(raw, "here"), scoring)
    check(unpack_spans(raw, "here")[0], scoring)


@fuzz
@given(raw=damaged(damaged(st.just(PROTOBUF))))
def test_damaged_protobuf(raw, scoring):
    check(unpack_spans(raw, "here")[0], scoring)


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_with_any_one_value_replaced(name):
    lines = [json.loads(line) for line in SAMPLES[name].read_text().splitlines()]
    for line in lines:
        for parent, key in list(places(line)):
            kept = parent[key]
            for parent[key] in (None, 7, "\ud83d", [], [7], {"a": {}}) if kept is not None else ():
                for found, plain_json, fallback in unpack(json.dumps(line).encode(), "here"):
                    if isinstance(found, RejectedError):
                        assert msgspec.json.encode(str(found))
                    else:
                        assert list(unpack(plain_json, fallback)) == [(found, plain_json, fallback)]
            parent[key] = kept


CELLS = [
    "",
    '"',
    "1/2/03",
    "9/9/9999 99:99",
    "1,0e+99",
    "Jan 1 2025 1:00 +9999",
    "{'a': {1}}",
    "[1e999]",
    "5%",
]
COLUMNS = ["created_at", "tags", "embedding", "trace", "trace.success", "metadata", "metadata.a", "id", "x"]
tables = st.lists(st.sampled_from(COLUMNS), max_size=3, unique=True).flatmap(
    lambda columns: lists(
        st.lists(st.sampled_from(CELLS + TIMES) | texts, min_size=len(columns) + 1, max_size=len(columns) + 1)
    ).map(
        lambda rows: "\n".join(map(";".join, [["content", *columns], *rows])).encode(errors="surrogatepass")
    )
)
files = tables | encoded(lists(plain | chats)) | lists(encoded(plain)).map(b"\n".join)
stored = (
    files | files.map(gzip.compress) | files.map(lambda raw: raw.decode(errors="replace").encode("utf-16"))
)


@fuzz
@given(content=files | damaged(stored))
def test_files(content, scoring, tmp_path):
    (tmp_path / "fuzz").write_bytes(content)
    records = []
    with suppress(SurpriseError):
        records = list(read_records(tmp_path / "fuzz"))
    for record in records:
        check([(record.error, record.raw, "")] if record.error else unpack(record.raw, "here"), scoring)
