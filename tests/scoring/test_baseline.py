"""The four models, the training range, and the stored form."""

from pathlib import Path

import numpy as np
import pytest

from stream import Scorer, SurpriseError, load_baselines, save_baselines, train
from stream.arrays import QUANTUM
from tests.support.episodes import START, make_episodes

DAY = 86_400


def test_topics_and_contexts_get_as_many_centroids_as_the_data_can_fill():
    extra = [*make_episodes(4, prefix="f", context="four"), *make_episodes(5, prefix="g", context="five")]
    (baseline,) = train(make_episodes(300) + extra)
    assert baseline.topics.shape == (10, 16)
    assert {name: len(centroids) for name, centroids in baseline.contexts.items()} == {
        "context-0": 3,
        "context-1": 3,
        "context-2": 3,
        "five": 2,
    }
    assert len(train(make_episodes(60, embedding=[1, 2, 3]))[0].topics) == 1


def test_steps_and_transitions_never_cross_agents():
    turns = [("a", "x", 0.0), ("b", "y", 1.0), ("a", "x", 0.2), ("b", "z", 0.6)]
    (baseline,) = train(
        {"agent_id": agent, "type": kind, "created_at": START + number, "trace": {}}
        | {"somatic_7d": {"valence": valence, "arousal": 0.5}}
        for number, (agent, kind, valence) in enumerate(turns)
    )
    assert baseline.sequence.transitions == {"x": {"x": 1}, "y": {"z": 1}}
    assert baseline.emotion.valence_steps == pytest.approx((0.3, 0.35, 0.39))
    assert baseline.emotion.valence.mean == pytest.approx(0.45)
    assert baseline.emotion.valence.deviation == pytest.approx(np.std([0, 1, 0.2, 0.6]))
    assert (baseline.emotion.arousal.mean, baseline.emotion.arousal.deviation) == (0.5, 0)


def test_the_range_ends_at_the_newest_episode_however_old():
    (baseline,) = train(make_episodes(100, start=1_000_000_000, step=DAY))
    assert baseline.episode_count == 61


def test_training_is_repeatable_and_per_tenant():
    history = make_episodes(80, tenant="a") + make_episodes(80, tenant="b", seed=1)
    versions = {baseline.tenant: baseline.version for baseline in train(history)}
    assert versions == {baseline.tenant: baseline.version for baseline in train(history)}
    assert len(set(versions.values())) == 2


def test_without_a_baseline_one_is_learned_at_50_and_at_each_doubling():
    scored = Scorer().score(make_episodes(450)).scored
    changes = [
        row for row in range(1, 450) if scored[row].baseline_version != scored[row - 1].baseline_version
    ]
    assert scored[0].baseline_version is None
    assert changes == [50, 100, 200, 400]
    assert [each.provisional for each in scored] == [True] * 200 + [False] * 250


def test_a_saved_baseline_scores_the_same_and_a_damaged_one_is_refused(tmp_path):
    baselines, path, live = train(make_episodes(250)), tmp_path / "baseline", make_episodes(50, seed=1)
    save_baselines(baselines, path)
    assert Scorer(load_baselines(path)).score(live).scored == Scorer(baselines).score(live).scored

    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(SurpriseError, match="damaged"):
        load_baselines(path)


@pytest.mark.parametrize("recording", ["v2", "v4"])
def test_exemplars_of_formats_1_and_2_are_compared_without_centring(recording):
    (baseline,) = load_baselines(Path(__file__).parents[1] / "stored" / recording / "baseline")
    vectors = baseline.reference.vectors.astype(np.float32)
    distances = np.sort(1 - vectors @ vectors.T / QUANTUM**2)[:, : min(1 + len(vectors) // 50, 5)]
    assert baseline.reference.neighbours(vectors).distances == pytest.approx(distances.mean(axis=1), abs=1e-3)
