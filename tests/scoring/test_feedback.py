import numpy as np
import pytest
from msgspec.structs import replace
from sklearn.metrics import roc_auc_score

from stream import Scorer, train
from stream.arrays import quantized
from stream.schema.sections import encode_section
from tests.scoring.worlds import World, surprises


def labels_for(episodes, verdicts):
    return [{"id": each["id"], "surprising": bool(it)} for each, it in zip(episodes, verdicts, strict=False)]


def with_strangers(world, size):
    strange = np.arange(size) % 10 == 9
    return [world.stranger() if flag else world.routine(1)[0] for flag in strange], strange


def test_labels_teach_which_signal_matters():
    world = World()

    def stream(size):
        swings = world.random.random(size) < 0.15
        valences = np.where(swings, 0.9, world.random.normal(0, 0.05, size))
        return [world.routine(1, somatic_7d={"valence": it})[0] for it in valences.tolist()], swings

    (history, known), (test, truth) = stream(400), stream(400)
    before = roc_auc_score(truth, surprises(test, history))
    after = roc_auc_score(truth, surprises(test, history, labels_for(history[-100:], known[-100:])))
    assert before < 0.8
    assert after > 0.93


def test_labels_teach_which_content_matters():
    world = World()
    topics = world.random.integers(6, size=800)
    stream = [world.about(topic) for topic in topics]
    found = surprises(stream[400:], stream[:400], labels_for(stream[:100], topics == 0))
    assert roc_auc_score(topics[400:] == 0, found) > 0.95


@pytest.mark.parametrize("with_vector", [True, False])
def test_labels_teach_which_pairs_of_words_matter(with_vector):
    """Neither the vector nor any one word tells the labels."""
    world = World()
    truth = world.random.random(600) < 0.2
    stream = []
    for number, matters in enumerate(truth):
        text = f"Order {number}: " + ("the client paid the bank" if matters else "the bank paid the client")
        stream.append(world.about(0, content=text) if with_vector else world.episode(content=text))
    baselines = train(stream[:300], labels=labels_for(stream[:100], truth))
    scored = Scorer(baselines).score(stream[300:]).scored
    assert roc_auc_score(truth[300:], [each.signals["feedback"] for each in scored]) > 0.95


def test_a_direction_of_the_first_version_still_scores():
    world = World()
    (baseline,) = train(world.routine(100))
    toward = {"direction": quantized(world.topics[0]), "mean": 0.1, "deviation": 0.3}
    old = replace(baseline, sections={"feedback": encode_section(1, toward)})
    stream = [world.about(0), world.about(1), world.episode(trace={"success": True})]
    alike, unlike, blank = (each.signals["feedback"] for each in Scorer([old]).score(stream).scored)
    assert alike > 0.7 > unlike > blank == 0


def test_labels_raise_the_threshold_to_the_target_and_estimate_what_it_gives():
    world = World()

    def stream(size):
        """Two in a hundred are strangers, so about half of the usual flags are wrong."""
        strange = world.random.random(size) < 0.02
        return [world.stranger() if flag else world.routine(1)[0] for flag in strange], strange

    (history, known), (test, truth) = stream(1200), stream(1500)
    assert truth[surprises(test, history) >= 0.7].mean() < 0.55
    (baseline,) = train(history, labels=labels_for(history[:600], known))
    scored = Scorer([baseline]).score(test).scored
    flagged = np.array([each.key_moment for each in scored])
    assert flagged.tolist() == [each.surprise >= 0.7 for each in scored]
    assert truth[flagged].mean() >= 0.65
    assert flagged[truth].mean() > 0.9
    estimate = baseline.calibration.estimate
    assert estimate.low < estimate.precision < estimate.high
    assert estimate.precision == pytest.approx(truth[flagged].mean(), abs=0.15)
    assert estimate.flagged_share == pytest.approx(flagged.mean(), abs=0.015)


def test_labels_that_are_noise_leave_the_threshold_and_promise_nothing():
    world = World()
    history = world.routine(400)
    (few,), (many,) = (
        train(history, labels=labels_for(history, world.random.random(n) < 0.3)) for n in (29, 200)
    )
    assert few.calibration.estimate is None
    assert many.calibration.threshold == 0
    assert many.calibration.estimate.low < 0.3
    assert many.calibration.estimate.precision < 0.5


@pytest.mark.parametrize("surprising", [0, 2])
def test_labels_with_few_surprises_give_a_low_estimate_and_leave_the_threshold(surprising):
    history = World().routine(400)
    (baseline,) = train(history, labels=labels_for(history, np.arange(100) < surprising))
    estimate = baseline.calibration.estimate
    assert baseline.calibration.threshold == 0
    assert 0 < estimate.precision < 0.2 < estimate.high
    assert 0 < estimate.recall < 1


def test_labels_on_favourites_alone_give_no_estimate():
    history = World().routine(400)
    (baseline,) = train(history, labels=labels_for(history, np.arange(100) >= 4))
    assert baseline.calibration.estimate is None


@pytest.mark.parametrize(
    "verdicts",
    [
        pytest.param(lambda truth: [True, False], id="two"),
        pytest.param(lambda truth: [True, False, False, True, False, True], id="six wrong"),
        pytest.param(lambda truth: [True] * 400, id="all true"),
        pytest.param(lambda truth: [False] * 100, id="all false"),
        pytest.param(lambda truth: np.random.default_rng(1).random(100) < 0.5, id="coin"),
        pytest.param(lambda truth: np.random.default_rng(2).permutation(truth), id="shuffled"),
        pytest.param(lambda truth: ~truth[:100], id="swapped"),
    ],
)
def test_poor_labels_do_no_harm(verdicts):
    world = World()
    (history, known), (test, truth) = with_strangers(world, 400), with_strangers(world, 400)
    found = surprises(test, history, labels_for(history, verdicts(known)))
    assert roc_auc_score(truth, found) > roc_auc_score(truth, surprises(test, history)) - 0.01
    assert (found[~truth] >= 0.7).mean() < 0.1


def test_a_labelled_episode_trains_however_old_it_is():
    history = World(step=86_400).routine(100)
    (plain,), (labelled,) = train(history), train(history, labels=labels_for(history, [True, False] * 5))
    assert (plain.episode_count, labelled.episode_count) == (61, 71)
