"""One bad record of each kind, for a tenant whose baseline has 16 dimensions."""

import json

from tests.support.episodes import packed


def _record(**fields):
    return json.dumps({"agent_id": "agent-0", **fields}).encode()


# The record, its cause, and a word of its reason.
BAD_RECORDS = [
    (b'{"content": "cut of', "invalid_json", "JSON"),
    (_record(content="x", salience_score="high"), "invalid_field", "salience_score"),
    (_record(content="x", somatic_7d={"valence": 3}), "invalid_field", "valence"),
    (_record(embedding=[float("nan")] * 16), "invalid_field", "embedding"),
    (_record(embedding=packed([float("nan")] * 16)), "invalid_embedding", "NaN"),
    (_record(embedding=[0] * 16), "invalid_embedding", "zeros"),
    (_record(embedding=[1] * 8), "wrong_model", "8 dimensions"),
    (_record(embedding=[1] * 16, embedding_model="other"), "wrong_model", "'other'"),
    (_record(content="x", created_at="2999-01-01T00:00:00Z"), "future_time", "created_at"),
    (_record(content="x", created_at="whenever"), "invalid_field", "created_at"),
    (_record(id="nothing"), "empty", "content"),
]
