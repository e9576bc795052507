"""Seeded synthetic episodes that bring their own vectors, so that no model is needed."""

import base64
import json

import numpy as np

START = 1_767_225_600  # 2026-01-01T00:00:00Z
TEXTS = ["Ran the tests", "Fixed a bug", "Wrote the readme", "Team meeting", "Deployed it", "Read the inbox"]


def packed(vector):
    return base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()


def make_episodes(count, *, agents=6, dimension=16, seed=0, start=START, step=60, prefix="e", **fields):
    """Around six topics, with one in twenty far from all of them. `fields` are added to each."""
    topics = np.random.default_rng(dimension).normal(size=(len(TEXTS), dimension))
    chance = np.random.default_rng(seed)
    episodes = []
    for number in range(count):
        topic = chance.integers(len(TEXTS))
        vector = topics[topic] + chance.normal(size=dimension) * (3 if chance.random() < 0.05 else 0.3)
        episode = {
            "id": f"{prefix}{number}",
            "agent_id": f"agent-{chance.integers(agents)}",
            "created_at": start + number * step,
            "content": f"{TEXTS[topic]} ({number})",
            "context": f"context-{topic % 3}",
            "embedding": packed(vector),
            "somatic_7d": {"valence": round(float(chance.uniform(-0.5, 0.5)), 3)},
        }
        if number % 7 == 0:
            episode["trace"] = {"success": bool(chance.random() < 0.8), "confidence": 0.8}
        episodes.append(episode | fields)
    return episodes


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def read_lines(text):
    return [json.loads(line) for line in text.splitlines()]
