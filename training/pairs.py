"""Fits the pair model on the pairs that the gate's own search finds in labelled conversations."""

from collections import defaultdict
from datetime import UTC, datetime

import numpy as np
from scipy.sparse import csr_array, hstack, vstack
from sklearn.neural_network import MLPClassifier

from stream.memory.gate import search
from stream.memory.pairs import FOR_A_WORD, HASHED, INPUT_STEP, MEANINGS, pair_features
from stream.memory.weights import STEP
from stream.schema.episode import AcceptedEpisode
from training.conversations import START, conversation_sources

_LAYERS, _PENALTY, _HIDDEN_SHARE, _LEAST_PAIRS = (48, 16), 0.18, 0.6, 120
_NETWORKS, _EPOCHS, _AVERAGED, _STEPS = 5, 10, 4, 10


def fit_pair_model(weights, grammar, seed):
    sources = [
        (share, _examples(conversations, weights, keep_odds))
        for share, keep_odds, conversations in conversation_sources(grammar)
    ]
    blocks, answers, shares = [], [], []
    for share, examples in sources:
        for start in range(0, len(examples), 4096):
            blocks.append(_features([pair for pair, _ in examples[start : start + 4096]], weights))
        answers += [answer for _, answer in examples]
        shares += [share] * len(examples)
        print(f"{len(examples):,} pairs, of which {sum(each for _, (each, _) in examples):,} are changes")
    features = vstack(blocks, format="csr")
    dense = features.shape[1] - HASHED
    # What only a few pairs have would be learned by heart. It gets the first row of the table, which is 0.
    (used,) = (np.bincount(features.indices, minlength=features.shape[1])[dense:] >= _LEAST_PAIRS).nonzero()
    rows = np.zeros(HASHED, np.int32)
    rows[used] = np.arange(len(used)) + 1
    # Meanings and rarer words are hidden at random, or the model would go by the examples' subjects.
    can_hide = np.append(np.arange(dense) >= dense - MEANINGS, used >= HASHED // 3)
    features = features[:, np.append(np.arange(dense), used + dense)]
    networks = [
        _fitted(features.copy(), np.array(answers), np.array(shares), can_hide, seed + each)
        for each in range(_NETWORKS)
    ]
    first, *others = map(np.array, zip(*networks, strict=True))
    arrays = {"rows": rows, "words": np.insert(first[:, dense:], 0, 0, axis=1), "input": first[:, :dense]}
    arrays |= dict(zip(["hidden", "output", "input_bias", "hidden_bias", "output_bias"], others, strict=True))
    return {f"pair_{name}": each for name, each in arrays.items()}


def _features(pairs, weights):
    numbers, words = zip(*(pair_features(pair, weights) for pair in pairs), strict=True)
    edges = np.cumsum([0, *map(len, words)])
    bag = np.full(edges[-1], FOR_A_WORD, np.float32), np.concatenate(words), edges
    dense = csr_array(np.array(numbers, np.float32) * INPUT_STEP)
    return hstack([dense, csr_array(bag, (len(pairs), HASHED))], format="csr")


def _fitted(features, answers, shares, can_hide, seed):
    """Give a network's matrices and then its biases, in whole steps."""
    chance = np.random.default_rng(seed)
    model = MLPClassifier(
        _LAYERS, alpha=_PENALTY, batch_size=512, learning_rate_init=0.004, random_state=seed
    )
    may_hide, whole, sums = can_hide[features.indices], features.data.copy(), 0
    for epoch in range(_EPOCHS):
        is_shown = chance.random(len(whole), np.float32) > _HIDDEN_SHARE
        features.data = whole * np.where(may_hide, is_shown / np.float32(1 - _HIDDEN_SHARE), 1)
        # The mean of the weights at many late steps varies less than the last ones do.
        for rows in np.array_split(chance.permutation(len(shares)), _STEPS):
            model.partial_fit(features[rows], answers[rows], shares[rows] / shares.mean(), classes=[0, 1])
            if epoch >= _EPOCHS - _AVERAGED:
                sums = sums + np.array([*model.coefs_, *model.intercepts_], object) / (_AVERAGED * _STEPS)
    return [np.rint(each / STEP).astype(np.int16) for each in sums]


def _examples(conversations, weights, keep_odds):
    """Give each pair that the search finds with its two answers, unless they are unknown."""
    examples = []
    for start in range(0, len(conversations), 500):
        turns = [
            (f"{number}", each)
            for number, own in enumerate(conversations[start : start + 500])
            for each in own
        ]
        episodes = [each for user, turn in turns for each in _episodes(user, turn, keep_odds)]
        said = [
            found.compared if found else []
            for message, found in search(episodes, {}, {}, weights)
            if message.episode.role == "user"
        ]
        origin = {each.sentence: turn.id for (_, turn), own in zip(turns, said, strict=True) for each in own}
        for (_, turn), compared in zip(turns, said, strict=True):
            pairs = [pair for each in compared for pair in each.pairs]
            by_earlier = defaultdict(list)
            for pair in pairs:
                by_earlier[origin[pair.earlier]].append(pair)
            for earlier, own in by_earlier.items():
                if earlier in turn.changes:
                    # The label is of two messages. Their likest sentences are taken to be meant.
                    examples.append((max(own, key=lambda each: each.score), (1, int(turn.changes[earlier]))))
                elif turn.unknown is not None and earlier not in turn.unknown:
                    examples += [(pair, (0, 0)) for pair in own]
    return examples


def _episodes(user, turn, keep_odds):
    fields = {"schema_version": 1, "tenant": "", "agent_id": "", "user_id": user, "context": "", "type": ""}
    fields |= {
        "id": turn.id,
        "created_at": datetime.fromtimestamp(START + turn.time, UTC),
        "keep_odds": keep_odds,
    }
    said = [("assistant", turn.question), ("user", turn.text)]
    return [AcceptedEpisode(role=role, content=text, **fields) for role, text in said if text]
