"""The obvious design: one Faust event for each record, scipy's cosine, and one Redis round trip."""

import base64
import json
import sys
from array import array
from pathlib import Path

import faust
import redis.asyncio
from formula import score
from scipy.spatial.distance import cosine

plan = json.loads(Path(sys.argv[1]).read_text())
app = faust.App(
    plan["input"],
    broker=f"kafka://{plan['kafka']}",
    web_enabled=False,
    topic_disable_leader=True,
    datadir=plan["folder"],
)
scored = app.topic(plan["output"], value_serializer="json")
state = redis.asyncio.Redis.from_url(plan["redis"])
unsaved = {}


@app.agent(app.topic(plan["input"], key_type=str, value_serializer="json"))
async def score_each(stream):
    async for episode in stream:
        key = f"{plan['input']}:{episode['agent_id']}"
        # One round trip saves the last episode's window and reads this one's.
        trip = state.pipeline(transaction=False)
        if unsaved:
            trip.set(*unsaved.popitem(), ex=21_600)
        stored = (await trip.get(key).execute())[-1]
        vector = array("f", base64.b64decode(episode["embedding"])).tolist()
        topic = 1 - min(cosine(vector, centroid) for centroid in plan["topics"])
        context = 1 - min(cosine(vector, centroid) for centroid in plan["contexts"][episode["context"]])
        output, kept = score(episode, json.loads(stored or "[]"), float(topic), float(context), plan)
        unsaved[key] = json.dumps(kept)
        await scored.send(key=episode["agent_id"], value=output)


faust.Worker(app, loglevel="warning").execute_from_commandline()
