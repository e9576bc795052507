import numpy as np
import pytest

from stream import Scorer, train
from stream.scoring.baseline import Scale, decode_baselines, encode_baselines
from stream.scoring.signals import SIGNALS
from tests.scoring.worlds import World, results, surprises


@pytest.mark.parametrize(("share", "crowding"), [(0.05, 0), (0.05, 3), (0.01, 0), (0.2, 0)])
def test_the_flagged_share_of_ordinary_traffic_follows_the_setting(share, crowding):
    world = World(crowding=crowding)
    history = world.routine(2000)
    flagged = surprises(world.routine(2000), history, flagged_share=share) >= 0.7
    assert flagged.mean() == pytest.approx(share, abs=0.005 + 0.25 * share)


@pytest.mark.parametrize("crowding", [0, 3])
def test_a_stranger_is_a_key_moment_however_close_a_model_keeps_its_vectors(crowding):
    world = World(crowding=crowding)
    history = world.routine(400)
    *_, stranger = results([*world.routine(20), world.stranger()], history).scored
    assert stranger.key_moment
    assert stranger.signals["unfamiliar"] > 0.9
    assert "nothing close" in stranger.reason


def test_a_stranger_is_unfamiliar_however_much_it_shares_with_every_episode():
    """Static vectors have a common part, which is large for a text of common words."""
    world = World(topics=12)
    common = world.direction()

    def about(subject, shares):
        return world.episode(subject + 0.8 * world.direction() + world.random.uniform(*shares) * common)

    def routine(size):
        return [about(world.topics[number % 12], (0, 2)) for number in range(size)]

    history, stream = routine(400), routine(200) + [about(world.direction(), (1.8, 2.2)) for _ in range(20)]
    found = np.array([each.signals["unfamiliar"] for each in results(stream, history).scored])
    assert (found[200:, None] > found[:200]).mean() > 0.9


@pytest.mark.parametrize("size", [1, 2, 5, 23, 24, 60])
def test_a_tiny_history_neither_floods_nor_misses(size):
    world = World(topics=2)
    history = world.routine(size)
    found = surprises([*world.routine(200), world.stranger()], history)
    assert (found[:-1] >= 0.7).mean() < 0.15
    assert found[-1] > np.quantile(found[:-1], 0.97)


@pytest.mark.parametrize("with_vector", [True, False])
def test_a_constant_stream_is_routine_from_its_first_episode(with_vector):
    world = World()
    vector = world.direction() if with_vector else None
    fields = {"context": "poll", "trace": {"success": True}}
    stream = [world.episode(vector, **fields) for _ in range(400)]
    assert surprises(stream[300:], stream[:300]).max() < 0.3


def test_a_scale_counts_ties_as_common_and_has_no_jumps():
    scale = Scale.fit(np.repeat([0.5, 2.0], [950, 50]))
    assert scale.rarity(np.array([0.5, 0.5 + 1e-6])) == pytest.approx(0, abs=0.01)
    assert scale.rarity(np.array([2.0])) == pytest.approx(-np.log(0.05), abs=0.1)
    steps = np.diff(scale.rarity(np.arange(0, 3, 1e-5)))
    assert 0 <= steps.min() <= steps.max() < 0.02


def mixed_stream(world, size):
    """Several agents, with repeats, questions, failures, pauses and missing vectors."""
    texts = ["Is the build green?", "Wow, the deploy failed!", "I moved house last week.", "Got it", None]
    repeated, stream = world.direction(), []
    for text, agent, kind in world.random.integers([len(texts), 3, 5], size=(size, 3)).tolist():
        fields = {"agent_id": f"agent-{agent}", "trace": {"success": bool(world.random.random() < 0.9)}}
        if kind == 0:
            stream.append(world.episode(**fields))
        else:
            vector = repeated if kind == 1 else world.topics[kind] + 0.6 * world.direction()
            stream.append(world.episode(vector, content=texts[text], **fields))
    return stream


@pytest.mark.parametrize("size", [1, 3, 37])
def test_results_are_identical_however_the_batches_are_cut(size):
    world = World(step=3000)
    history, stream = mixed_stream(world, 300), mixed_stream(world, 150)
    labels = [{"id": each["id"], "surprising": "Wow" in str(each.get("content"))} for each in history[:120]]
    baselines = train(history, labels=labels)
    whole = Scorer(baselines).score(stream).scored
    scorer = Scorer(decode_baselines(encode_baselines(baselines)))
    cut = [each for at in range(0, 150, size) for each in scorer.score(stream[at : at + size]).scored]
    assert [(it.surprise, it.signals, it.reason) for it in cut] == [
        (it.surprise, it.signals, it.reason) for it in whole
    ]
    for each in whole:
        assert list(each.signals) == [signal.name for signal in SIGNALS]
        assert all(0 <= value <= 1 for value in (each.surprise, *each.signals.values()))
        assert each.reason.endswith(".")
