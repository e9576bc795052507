"""The exports that `make frameworks` recorded give the right episodes, however they are batched."""

import lzma
import re

import pytest

from stream.ingest.otlp import read_export
from stream.ingest.otlp.buffer import TraceBuffer
from stream.runtime.kafka.traces import DECODER, encode
from tests.frameworks import recording
from tests.frameworks.expected import check, episodes_of
from tests.frameworks.setups import SETUPS

each_setup = pytest.mark.parametrize("name", SETUPS)


@each_setup
def test_a_recording_gives_the_conversation(name):
    check(episodes_of(body for _, body in recording.load(name)), user_id=SETUPS[name].user_id)


@each_setup
def test_spans_that_come_one_by_one_with_a_restart_after_each_give_the_same(name):
    bodies = [body for _, body in recording.load(name)]
    exports = [read_export(body, str(number)) for number, body in enumerate(bodies)]
    arrivals = [(key, step) for export in exports for key, steps in export.traces.items() for step in steps]
    stored, found = {}, []
    for key, step in sorted(arrivals, key=lambda pair: pair[1].end_ns):
        buffer = TraceBuffer()
        for (trace, _), record in stored.items():
            buffer.restore({trace: DECODER.decode(record).steps}, 0)
        buffer.changes = {}
        found += buffer.add(key, [step])
        stored |= {place: encode([held]) for place, held in buffer.changes.items()}
    assert buffer.finish() == []
    if name == "vercel_legacy":  # A tool's span ends before the model call that has the request.
        found.sort(key=lambda each: each.time_ns)
    episodes = [each.unpacked[0] for each in found]
    check(episodes, user_id=SETUPS[name].user_id)
    assert [(each.id, each.content) for each in episodes] == [(e.id, e.content) for e in episodes_of(bodies)]


@each_setup
def test_a_recording_names_no_real_directory(name):
    text = lzma.decompress((recording.FOLDER / f"{name}.jsonl.xz").read_bytes()).decode()
    assert not re.search(r"/(?:tmp|home|root|Users|usr|work)/|site-packages", text)
