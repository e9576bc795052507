import json
from datetime import UTC, datetime, timedelta

import numpy as np

from stream.embedding.onnx import OnnxEmbedder
from stream.sample import sample_episodes

END = datetime(2026, 3, 1, 12, 30, tzinfo=UTC)
EPISODES = sample_episodes(END)
PLANTED = [episode for episode in EPISODES if "planted" in episode["tags"]]


def age(episode):
    return END - datetime.fromisoformat(episode["created_at"])


def test_it_is_three_weeks_in_time_order_up_to_the_end():
    ages = [age(episode) for episode in EPISODES]
    assert ages == sorted(ages, reverse=True)
    assert (ages[0].days, ages[-1]) == (20, timedelta(0))
    assert 700 <= len({episode["id"] for episode in EPISODES}) == len(EPISODES) <= 1000


def test_it_is_plain_json_and_the_same_every_time():
    assert json.loads(json.dumps(EPISODES)) == sample_episodes(END.replace(tzinfo=None))


def test_most_surprises_are_in_the_last_week():
    assert len(PLANTED) == 12
    assert sum(age(episode).days < 7 for episode in PLANTED) >= 9


def test_each_surprise_is_further_from_the_routine_than_nearly_all_routine_texts():
    routine = sorted({episode["content"] for episode in EPISODES if episode not in PLANTED})
    embedder = OnnxEmbedder()
    known, planted = embedder.embed(routine), embedder.embed([episode["content"] for episode in PLANTED])
    nearest_other = np.sort(known @ known.T, axis=1)[:, -2]
    assert (planted @ known.T).max() < np.quantile(nearest_other, 0.02)
