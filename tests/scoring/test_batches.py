"""The batch engine equals the plain formulas, however the input is cut."""

import copy
from itertools import chain, pairwise
from operator import attrgetter

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream import Scorer, Settings, train
from stream.schema.decoding import decode_episode, encode_episode
from stream.scoring.engine import Engine
from stream.scoring.score import replay_history
from stream.text.texts import Texts
from stream.text.words import FILLER, words_of
from tests.scoring.plain import WEIGHTS, PlainScorer
from tests.support.episodes import START, make_episodes

SETTINGS = Settings(estimate_valence=False)
TYPES = ["debugging", "testing", "meeting"]
seeded = settings(max_examples=40, deadline=None, derandomize=True, database=None)


def _history():
    chance = np.random.default_rng(0)
    return [
        {
            "agent_id": f"a{number % 3}",
            "created_at": START + 60 * number,
            "embedding": chance.normal(size=4).tolist(),
            "context": f"c{number % 2}",
            "type": TYPES[chance.integers(2)],
            "somatic_7d": {"valence": chance.uniform(-0.5, 0.5)},
            "trace": {"success": number % 2 == 0},
        }
        for number in range(250)
    ]


(BASELINE,) = train(_history(), settings=SETTINGS)

traces = st.fixed_dictionaries(
    {},
    optional={
        "success": st.booleans(),
        "expected_success": st.booleans(),
        "confidence": st.sampled_from([0.1, 0.39, 0.4, 0.69, 0.7, 1.0]),
        "tool_results": st.dictionaries(st.sampled_from("xyz"), st.booleans()),
    },
)
episodes = st.fixed_dictionaries(
    {
        "id": st.integers(0, 150).map(str),
        "agent_id": st.sampled_from(["a", "b"]),
        # Ties, late arrivals and the window's very edge are all common.
        "created_at": st.integers(0, 16).map(lambda hours: START + 3600 * hours),
        "context": st.sampled_from(["c0", "c1", "new"]),
        "type": st.sampled_from(TYPES),
        "trace": traces,
    },
    optional={
        "embedding": st.lists(st.integers(-5, 5).map(float), min_size=4, max_size=4).filter(any),
        "somatic_7d": st.fixed_dictionaries({"valence": st.sampled_from([-1, -0.3, 0, 0.004, 0.5])}),
    },
)
streams = st.lists(episodes, min_size=15, max_size=50)
cuts = st.sets(st.integers(0, 50))


def _in_batches(stream, cuts):
    return [stream[start:end] for start, end in pairwise(sorted({0, *cuts, len(stream)}))]


@seeded
@given(streams, cuts)
def test_batches_equal_the_plain_formulas(stream, cuts):
    scorer, plain = Scorer([BASELINE], settings=SETTINGS), PlainScorer(BASELINE)
    results = [scorer.score(batch) for batch in _in_batches(stream, cuts)]
    outputs = [pair for result in results for pair in zip(result.scored, result.ticks, strict=True)]
    fresh = [episode for episode in stream if not plain.is_repeat(episode)]

    for episode, (scored, tick) in zip(fresh, outputs, strict=True):
        parts = plain.parts(episode)
        assert scored.id == tick.id == episode["id"]
        assert msgspec.structs.astuple(scored.novelty_breakdown) == pytest.approx(
            tuple(parts.values()), abs=1e-5
        )
        assert scored.novelty_score == pytest.approx(
            sum(WEIGHTS[name] * parts[name] for name in parts), abs=1e-5
        )
        assert parts[scored.primary_source] == pytest.approx(max(parts.values()), abs=1e-5)
        assert (tick.tick_rate, tick.novelty_level) == pytest.approx(
            plain.tick(episode, scored.surprise), abs=1e-5
        )


@seeded
@given(streams, cuts)
def test_the_cuts_move_no_surprise(stream, cuts):
    whole = Scorer([BASELINE], settings=SETTINGS).score(stream).scored
    scorer = Scorer([BASELINE], settings=SETTINGS)
    pieces = [scored for batch in _in_batches(stream, cuts) for scored in scorer.score(batch).scored]
    assert [each.surprise for each in pieces] == pytest.approx([each.surprise for each in whole], abs=1e-5)
    assert [each.reason for each in pieces] == [each.reason for each in whole]


@seeded
@given(streams, cuts)
def test_replaying_history_gives_the_state_that_scoring_left(stream, cuts):
    engine = Engine(Settings(estimate_valence=False, deep_reflections_per_hour=1))
    accepted = [engine.accept(decode_episode(encode_episode(each)), "", 2e9) for each in stream]
    scored_states, replayed_states = {}, {}
    history = engine.score(accepted, {"default": BASELINE}, scored_states).history
    for batch in _in_batches(copy.deepcopy(history), cuts):
        replay_history(batch, replayed_states)
    assert replayed_states == scored_states


def test_tenants_in_one_batch_get_what_each_gets_alone():
    kinds = {"labelled": 16, "plain": 16, "narrow": 8, "untrained": 16, "brief": 16}
    histories = [
        make_episodes(10 if name == "brief" else 250, dimension=size, seed=seed, tenant=name)
        for seed, (name, size) in enumerate(kinds.items())
        if name != "untrained"
    ]
    labels = [{"tenant": "labelled", "id": f"e{at}", "surprising": at % 5 == 0} for at in range(60)]
    baselines = {each.tenant: each for each in train(chain(*histories), labels=labels, settings=SETTINGS)}
    streams = [make_episodes(150, dimension=size, seed=9, tenant=name) for name, size in kinds.items()]
    streams.append([{"tenant": "traces", "id": at, "trace": {"success": at % 3 > 0}} for at in range(150)])

    def scored(stream):
        engine, states = Engine(SETTINGS), {}
        accepted = [engine.accept(decode_episode(encode_episode(each)), "", 2e9) for each in stream]
        outcome = engine.score(accepted, baselines, states)
        return outcome.scored, outcome.ticks, states

    together = scored(chain(*zip(*streams, strict=True)))
    alone = [scored(stream) for stream in streams]
    for kind in (0, 1):
        expected = [each for results in alone for each in results[kind]]
        assert sorted(together[kind], key=attrgetter("tenant")) == sorted(expected, key=attrgetter("tenant"))
    assert together[2] == {key: state for results in alone for key, state in results[2].items()}


@pytest.mark.parametrize("batch_size", [7, 300, 512])
def test_an_id_is_a_repeat_while_it_is_among_its_agents_last_256(batch_size):
    chance = np.random.default_rng(batch_size)
    draws = zip(chance.choice(["a", "a", "a", "b"], 3_000), chance.integers(900, size=3_000), strict=True)
    stream = [{"agent_id": str(agent), "id": str(number), "trace": {}} for agent, number in draws]
    scorer, plain = Scorer(settings=SETTINGS), PlainScorer(BASELINE)
    batches = _in_batches(stream, range(0, len(stream), batch_size))
    assert [(each.agent_id, each.id) for batch in batches for each in scorer.score(batch).scored] == [
        (each["agent_id"], each["id"]) for each in stream if not plain.is_repeat(each)
    ]


@seeded
@given(st.lists(st.none() | st.text("ab ^?'\xff\u2019\n") | st.text(), min_size=1))
def test_texts_read_together_have_the_words_that_each_has_alone(contents):
    texts, alone = Texts(contents), [words_of(each or "") for each in contents]
    assert [texts.words(row) for row in range(len(contents))] == alone
    assert texts.word_counts.tolist() == list(map(len, alone))
    assert texts.term_counts.tolist() == [len(set(words) - FILLER) for words in alone]
