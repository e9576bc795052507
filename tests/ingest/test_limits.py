import json

import pytest

from stream.ingest.loose_json import MAX_BUNDLE_BYTES, MAX_BUNDLE_ITEMS
from stream.ingest.otlp import unpack_spans
from stream.ingest.records import unpack
from stream.schema import limits
from stream.schema.episode import Episode

PREFIX = b"\0\0\0\0\x07"


def outcome(raw):
    [(found, _, _)] = unpack(raw, "here")
    return "accepted" if isinstance(found, Episode) else found.cause


def nested(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def padded(size):
    return {"padding": "x" * (size - len('{"content": "x", "padding": ""}'))}


AT_SIZE = {
    limits.MAX_RECORD_BYTES: [padded],
    limits.MAX_TEXT_LENGTH: [lambda n: {"content": "x" * n}, lambda n: {"trace": {"error_message": "x" * n}}],
    limits.MAX_NAME_LENGTH: [
        lambda n, key=key: {key: "x" * n} for key in ("id", "tenant", "agent_id", "context")
    ],
    limits.MAX_DIMENSION: [lambda n: {"embedding": [1] * n}],
    limits.MAX_NESTING: [lambda n: {"metadata": nested(n)}, lambda n: {"somatic_7d": nested(n)}],
    limits.MAX_STEPS: [lambda n: {"trace": {"steps": [{}] * n}}],
}
CASES = [
    *((limit, make) for limit, makers in AT_SIZE.items() for make in makers),
    (limits.MAX_TOOLS, lambda n: {"trace": {"tool_results": dict.fromkeys(map(str, range(n)), True)}}),
    (limits.MAX_TAGS, lambda n: {"tags": ["t"] * n}),
]


@pytest.mark.parametrize("prefix", [b"", PREFIX], ids=["plain", "prefixed"])
@pytest.mark.parametrize(("limit", "make"), CASES)
def test_a_limit_is_reached_but_not_passed(limit, make, prefix):
    at, past = (prefix + json.dumps({"content": "x"} | make(size)).encode() for size in (limit, limit + 1))
    assert (outcome(at), outcome(past)) == ("accepted", "too_large")


@pytest.mark.parametrize("key", ["metadata", "context_state", "unknown", "messages", "resourceSpans"])
def test_bottomless_nesting(key):
    assert outcome(b'{"%s": {"a": %s' % (key.encode(), b"[" * 200_000)) == "too_large"


def test_numbers_that_grow_when_written_again():
    assert outcome(b'{"content": "x", "metadata": {"a": [%s1]}}' % (b"1e15," * 60_000)) == "too_large"


def test_an_oversized_record_is_not_parsed():
    # It is not JSON either, which parsing would have found.
    raw = b'{"messages": ' + b"?" * MAX_BUNDLE_BYTES
    assert outcome(raw) == unpack_spans(raw, "here")[0][0][0].cause == "too_large"


@pytest.mark.parametrize(
    "document",
    [
        {"messages": [{}] * (MAX_BUNDLE_ITEMS + 1)},
        {"messages": [{"content": "x"}] * 1_000, "metadata": {"repeated in each": "x" * 100_000}},
        {"resourceSpans": [{"scopeSpans": [{"spans": [{}] * (MAX_BUNDLE_ITEMS + 1)}]}]},
    ],
)
def test_a_bundle_cannot_multiply_without_bound(document):
    assert outcome(json.dumps(document).encode()) == "too_large"


@pytest.mark.parametrize(
    ("raw", "said"),
    [
        (PREFIX + b"\x06avro", "not Avro or Protobuf"),
        (rb'{"content": "cut \ud83d"}', "half of a surrogate pair"),
        (rb'{"content": "\ude00 cut"}', "half of a surrogate pair"),
        (b'{"embedding": [NaN]}', "embedding[0]: expected float"),
    ],
)
def test_common_slips_are_named(raw, said):
    assert said in str(unpack(raw, "here")[0][0])
