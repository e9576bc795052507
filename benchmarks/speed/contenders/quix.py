"""Quix Streams with only the four-part formula: one numpy product a record, RocksDB state, exactly once."""

import base64
import json
import math
import sys
from pathlib import Path

import numpy as np
from formula import score
from quixstreams import Application

plan = json.loads(Path(sys.argv[1]).read_text())
topics = len(plan["topics"])
centroids = {name: np.array(plan["topics"] + own, np.float32) for name, own in plan["contexts"].items()}


def score_one(episode, state):
    vector = np.frombuffer(base64.b64decode(episode["embedding"]), "<f4")
    products, length = (centroids[episode["context"]] @ vector).tolist(), math.sqrt(vector @ vector)
    similarities = max(products[:topics]) / length, max(products[topics:]) / length
    output, kept = score(episode, state.get("kept", []), *similarities, plan)
    state.set("kept", kept)
    return output


app = Application(
    plan["kafka"],
    consumer_group=plan["input"],
    auto_offset_reset="earliest",
    processing_guarantee="exactly-once",
    state_dir=plan["folder"],
    loglevel="WARNING",
    # librdkafka would otherwise idle for a second whenever its queue has been full.
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    producer_extra_config={"linger.ms": 50},
)
app.dataframe(app.topic(plan["input"])).apply(score_one, stateful=True).to_topic(app.topic(plan["output"]))
app.run()
