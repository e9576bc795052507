"""A baseline follows drift, erasure and a change of model, and stays bounded."""

import subprocess
import sys

import numpy as np
import pytest

from stream import Scorer, Settings, train
from stream.scoring.baseline import encode_baselines, switched_to
from stream.scoring.spaces import Space
from stream.scoring.training import sample as sampling
from stream.scoring.training.calibrate import MAX_EXEMPLARS
from stream.scoring.training.erasure import without
from stream.scoring.training.schedule import has_drifted
from stream.scoring.training.train import Training
from tests.operating.history import accepted
from tests.scoring.worlds import DIMENSION, World, results


@pytest.mark.parametrize(
    ("flagged", "scored", "trained_share", "trained_on", "drifted"),
    [
        (50, 1000, 0.05, 200, False),
        (120, 1000, 0.05, 200, False),
        (200, 1000, 0.05, 200, True),
        (1000, 1000, 0.05, 200, True),
        (50, 50, 0.05, 200, False),  # one burst
        (0, 200, 0.05, 200, False),  # may be chance
        (0, 1000, 0.05, 200, True),
        (0, 10**6, 0.0, 200, False),  # a constant stream
        (1000, 1000, 0.05, 199, False),  # a provisional baseline is soon replaced anyway
        (200, 1000, 0.18, 200, False),  # labels call many episodes surprising
        (200, 1000, 0.05, 10**6, False),  # too few to move the next baseline
    ],
)
def test_drift_is_a_share_far_from_its_target_beyond_chance(
    flagged, scored, trained_share, trained_on, drifted
):
    assert has_drifted(flagged, scored, 0.05, trained_share, trained_on) is drifted


def test_drift_brings_an_early_baseline_that_ends_the_flood():
    world = World()
    before = world.routine(1650)
    world.topics = [world.direction() for _ in world.topics]
    scored = results(before + world.routine(800)).scored
    assert np.mean([each.key_moment for each in scored[1650:1800]]) > 0.3
    assert scored[1799].baseline_version != scored[1800].baseline_version
    assert np.mean([each.key_moment for each in scored[-400:]]) < 0.12


def test_a_constant_stream_is_retrained_only_as_it_doubles():
    world = World()
    vector = world.direction()
    scored = results([world.episode(vector) for _ in range(1500)]).scored
    assert len({each.baseline_version for each in scored}) == len([None, 50, 100, 200, 400, 800])


def test_erasing_an_agent_takes_its_texts_and_vectors_out():
    world = World()
    history = world.routine(60, agent_id="ann", content="my passport number")
    history += world.routine(60, agent_id="bob", content="the weekly report")
    (baseline,) = train(history)
    erased = without(baseline, "ann", None)
    assert b"passport" in encode_baselines([baseline])
    assert b"passport" not in encode_baselines([erased])
    assert erased.version != baseline.version
    assert len(erased.reference.vectors) == len(erased.reference.exemplars) == 60
    assert without(erased, "ann", None) is erased
    for each in (erased, without(erased, "bob", None)):
        assert len(Scorer([each]).score(world.routine(5)).scored) == 5


def test_the_first_baseline_of_another_model_keeps_no_old_vector():
    world = World()
    (old,) = train(world.routine(300, embedding_model="old"))
    switched = switched_to(old, Space("new", 3))
    stream = [{"embedding": [1, number / 10, 0], "embedding_model": "new"} for number in range(5)]
    assert switched.reference is None
    assert [each.key_moment for each in Scorer([switched]).score(stream).scored] == [False] * 5


def test_history_of_an_old_model_is_neither_counted_nor_calibrated_on():
    world = World()
    training = Training("default", Space("new", DIMENSION), Settings())
    training.add(
        accepted(world.routine(2000, embedding_model="old") + world.routine(150, embedding_model="new"))
    )
    baseline = training.fit()
    assert (baseline.episode_count, baseline.provisional) == (150, True)
    scored = Scorer([baseline]).score(world.routine(500, embedding_model="new")).scored
    assert np.mean([each.key_moment for each in scored]) < 0.12


def test_the_order_in_which_agents_are_read_does_not_change_the_baseline(monkeypatch):
    monkeypatch.setattr(sampling, "SAMPLE_SIZE", 200)
    monkeypatch.setattr(sampling, "_SLACK", 50)
    world = World()
    agents = [accepted(world.routine(300, agent_id=name, context=name)) for name in "abc"]
    versions = set()
    for order in (agents, agents[::-1]):
        training = Training("default", Space(None, DIMENSION), Settings())
        for episodes in order:
            for start in range(0, 300, 100):
                training.add(episodes[start : start + 100])
        versions.add(training.fit().version)
    assert len(versions) == 1


def test_training_forgets_idle_agents_past_its_memory_limit_and_keeps_a_busy_one(monkeypatch):
    monkeypatch.setattr("stream.scoring.training.train._MAX_STATE_BYTES", 50_000)
    world = World()
    busy, idle = (accepted(world.routine(1, agent_id=name)) for name in ("busy", "idle"))
    training = Training("default", Space(None, DIMENSION), Settings())
    training.add(busy + idle)
    for number in range(50):
        training.add(
            busy + accepted(world.routine(1, agent_id="busy") + world.routine(1, agent_id=str(number)))
        )
    assert training.episode_count == 102
    # Only an agent's state tells that an episode is a repeat.
    training.add(idle)
    assert training.episode_count == 103


def test_what_is_common_does_not_crowd_the_rare_out_of_the_bounded_exemplars():
    world = World()
    common = world.direction()
    history = [world.episode(common) for _ in range(3000)] + world.routine(700, agent_id="rare")
    exemplars = train(history)[0].reference.exemplars
    assert len(exemplars) == MAX_EXEMPLARS
    assert sum(each.agent_id == "rare" for each in exemplars) > 490


def test_the_learner_loads_no_training_library_before_it_trains():
    code = "import sys, stream; stream.Scorer().score([{'embedding': [1, 2]}] * 49); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "stream.library.scoring" in loaded
    assert not {"sklearn", "scipy.optimize", "scipy.stats"} & set(loaded)
