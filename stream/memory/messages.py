"""Reading a batch's messages: which of their sentences are worth keeping, and what they ask to forget."""

import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from math import inf, log
from operator import attrgetter

import numpy as np
from msgspec import Struct

from stream.arrays import Flags, Floats, Ints
from stream.memory.index import Sentence, sentences_of
from stream.memory.policy import Policy, features_of
from stream.memory.secrets import asks_for_a_secret, mask_answer, mask_text
from stream.memory.sentences import split
from stream.memory.weights import PLACES, Weights, shipped_weights
from stream.memory.words import TERM_WEIGHT, Sentences, Shape, Words
from stream.memory.worth import Odds, sentence_odds
from stream.schema.episode import AcceptedEpisode
from stream.schema.sections import StateKey, States, decode_section, encode_section

# The fixed threshold: a message is kept from this worth on.
KEEP_FROM = 0.34
KEEP_ODDS = round(log(KEEP_FROM / (1 - KEEP_FROM)), 3)
# In a message that is kept anyway, a sentence costs less to keep. A question or a word or two seldom helps.
_BESIDE_KEPT, _SLIGHT_BESIDE_KEPT = -1.8, -0.3
# Forgetting cannot be undone, so the model must be sure of the request.
_FORGET_ODDS = 1.5
# A text must be plainly a report to lose its worth.
_REPORT_ODDS, _REPORT_WORTH = 1.0, -1.0
_NEVER = -20.0
_ANSWER_WORDS, _BARE_WORDS, _LONGEST_QUESTION = 8, 2, 300
_OTHER_SCRIPT_SHARE = 0.25
_CONVERSATION, _CONVERSATION_VERSION = "conversation", 1
_DEMANDS = re.compile(r"(?i)(?:please )?(?:tell me|give me|send me|enter|provide|confirm) ")
# Where no words may be stored, this stands for any question that asks for a secret.
_ANY_SECRET = "What is your password?"
_NO_ROLE, _ASSISTANT, _OTHER_ROLE = range(3)
_ROLE_NUMBERS = {None: _NO_ROLE, "assistant": _ASSISTANT, "user": _OTHER_ROLE, "tool": _OTHER_ROLE}
_odds_of = attrgetter("odds")


class Conversation(Struct, array_like=True):
    """What a user's next message may refer to."""

    question: str = ""  # the assistant's
    turn: int = 0  # that of the user's last message, if it was kept
    values: dict[int, int] = {}  # by kind, the term of the last name, number or date that the user gave


class Utterance(Struct, gc=False):
    """One message, as the gate reads it."""

    row: int
    episode: AcceptedEpisode
    conversation: Conversation
    is_announced: bool  # False if an earlier release scored it, and so may have skipped it
    odds: float = _NEVER  # those of its worthiest sentence
    shift: float = 0.0  # what the tenant's labels add to them
    other_values: float = 0.0  # the share of its kinds of value that the conversation last had another of
    kept: Sequence[Sentence] = ()
    threshold: float = -inf  # A sentence under it is kept only as context, and changes nothing.
    worthiest: Sentence | None = None
    # Each request to forget, with the terms of its topic. One without terms means the message before.
    topics: tuple[tuple[Sentence, Words], ...] = ()
    is_whole: bool = True


def conversation_key(episode: AcceptedEpisode) -> StateKey:
    session = "" if episode.session_id is None else str(episode.session_id)
    scope = session if episode.role else f"{session} {speaker_of(episode)}"
    return StateKey(episode.tenant, episode.agent_id, _CONVERSATION, episode.user_id, scope)


def speaker_of(episode: AcceptedEpisode) -> str:
    return episode.role or f"in {episode.context}"


class Conversations(dict[StateKey, Conversation]):
    """The conversations of one batch."""

    def __init__(self, states: States) -> None:
        self._states = states

    def __missing__(self, key: StateKey) -> Conversation:
        stored = self._states.get(key)
        conversation = self[key] = (
            decode_section(_CONVERSATION, _CONVERSATION_VERSION, Conversation, stored)
            if stored
            else Conversation()
        )
        return conversation

    def save(self) -> None:
        for key, each in self.items():
            if each.question or each.turn or each.values:
                self._states[key] = encode_section(_CONVERSATION_VERSION, each)
            elif self._states.get(key):
                self._states[key] = None


def read_messages(messages: Sequence[Utterance], weights: Weights, policies: Mapping[str, Policy]) -> None:
    """Fill in the messages, whose sentences all go through the sentence model at once."""
    texts: list[str] = []
    splits, starts = [], [0]
    for message in messages:
        splits.append(own := split(_content_of(message)))
        texts += own.sentences
        texts += _answer(message, own.sentences)
        starts.append(len(texts))
    if not texts:
        return
    read = weights.vocabulary.read(texts)
    odds = dict(zip(Odds._fields, sentence_odds(read, weights).round(3).T, strict=True))
    roles = np.array([_ROLE_NUMBERS[each.episode.role] for each in messages])
    own_odds, is_foreign, is_asserted, is_request = _weigh(
        odds, _in_other_script(read), roles, np.array(starts)
    )
    sentences = sentences_of(texts, read, own_odds.tolist(), is_foreign.tolist(), is_asserted.tolist())
    requests = {sentences[place] for place in is_request.nonzero()[0].tolist()}
    values, edges = _values_of(read, weights)
    for message, own, start, next_start in zip(messages, splits, starts, starts[1:], strict=False):
        if (end := start + len(own.sentences)) == start:
            continue
        said, message.is_whole = sentences[start:end], message.is_whole and own.is_whole
        if own.listed or not requests.isdisjoint(said):
            for place, sentence in enumerate(said):
                sentence.is_listed = sentence.text in own.listed
                if sentence in requests:
                    message.topics += ((sentence, _topic_of(said[: place + 1], weights)),)
        if edges[start] < edges[end] or message.topics:
            _compare_values(message, values[edges[start] : edges[end]])
        threshold = _threshold(message, said, policies.get(message.episode.tenant))
        if end < next_start and said[0].odds != _NEVER:
            both, odds_of_both = sentences[end], odds["answer"].item(end)
            if _needs_question(said[0], both, odds_of_both, threshold):
                both.odds, both.is_foreign = max(odds_of_both, said[0].odds), False
                said[0] = both
        _choose(message, said, threshold)


def message_features(episodes: Sequence[AcceptedEpisode]) -> Floats:
    """Return a row for each message, as a tenant's policy sees it."""
    vocabulary, rows = shipped_weights().vocabulary, []
    for episode in episodes:
        texts = split(episode.content or "").sentences or [""]
        rows.append(features_of(sentences_of(texts, vocabulary.read(texts)), episode.role))
    return np.array(rows)


def _content_of(message: Utterance) -> str:
    """Return what was said. A secret that only the question before it shows to be one is masked for good."""
    episode, question = message.episode, message.conversation.question
    content = episode.content or ""
    may_answer = question and episode.role == "user" and len(content) <= _LONGEST_QUESTION
    if may_answer and episode.is_masked and (masked := mask_answer(question, content)) != content:
        # Its vector and an estimated valence were made of the secret, and could give it away.
        episode.content, episode.embedding, episode.embedding_model = masked, None, None
        if (episode.somatic_7d or {}).get("valence") is None:
            episode.valence = None
        return masked
    return content if message.is_announced else mask_text(content)


def _answer(message: Utterance, sentences: list[str]) -> tuple[str, ...]:
    """Note an assistant's question. Return it with the user's reply to it, if that is short."""
    conversation, episode = message.conversation, message.episode
    question, conversation.question = conversation.question, ""
    if episode.role == "assistant":
        for each in sentences[:-3:-1]:
            if each[-1] in "?\uff1f" or _DEMANDS.match(each):
                if not episode.is_remembered:
                    conversation.question = _ANY_SECRET if asks_for_a_secret(each) else ""
                elif len(each) <= _LONGEST_QUESTION:
                    conversation.question = each
                break
    elif question and sentences and sentences[0].count(" ") < _ANSWER_WORDS and episode.is_remembered:
        return (f"{question} {sentences[0]}",)
    return ()


def _in_other_script(read: Sentences) -> Flags:
    counts = np.add.reduceat(read.words["shape"] == Shape.OTHER_SCRIPT, read.edges[:-1], dtype=np.int32)
    return np.asarray(counts > _OTHER_SCRIPT_SHARE * (read.lengths - 1))


def _values_of(read: Sentences, weights: Weights) -> tuple[list[tuple[int, int]], list[int]]:
    """Return the kind and term of each name, number, date and word of a class, and each sentence's first."""
    words, shapes = read.words, read.words["shape"]
    classes = weights["classes"][words["token"]] * (words["weight"] >= TERM_WEIGHT)
    is_value = (shapes >= Shape.NAME) | (classes > 0)
    kinds = np.where(
        (classes > 0) & (classes != PLACES), classes + len(Shape), np.maximum(shapes, Shape.NAME)
    )
    values = list(zip(kinds[is_value].tolist(), words["term"][is_value].tolist(), strict=True))
    return values, np.append(0, is_value.cumsum())[read.edges].tolist()


def _compare_values(message: Utterance, values: list[tuple[int, int]]) -> None:
    if message.episode.role == "assistant" or not message.episode.is_remembered:
        return
    if message.topics:
        message.conversation.values = {}
        return
    last, given, others = message.conversation.values, dict(values), 0
    for kind in given:
        others += kind in last and (kind, last[kind]) not in values
    message.other_values = others / len(given)
    last.update(given)


def _weigh(
    odds: dict[str, Floats], in_other_script: Flags, roles: Ints, starts: Ints
) -> tuple[Floats, Flags, Flags, Flags]:
    """Return each sentence's odds, and whether it is foreign, asserted, and a request to forget."""
    counts = starts[1:] - starts[:-1]
    roles, firsts = roles.repeat(counts), starts[:-1].repeat(counts)
    # What is asked to be remembered may follow in the message's next sentence.
    announced = np.append(-inf, odds["remember"][:-1])
    announced[firsts] = -inf
    if_user = np.maximum(np.maximum(odds["user"], odds["remember"]), announced)
    own = np.where(roles == _ASSISTANT, odds["assistant"], if_user)
    # Without a role, the speaker may be a program. Its reports are kept only where they tell of trouble.
    is_report = (roles == _NO_ROLE) & (odds["report"] > _REPORT_ODDS) & ~in_other_script
    own[is_report & (own > _REPORT_WORTH)] = _REPORT_WORTH
    is_foreign = ((odds["foreign"] > 0) & ~is_report) | in_other_script
    own[is_foreign & (own < 0)] = 0
    unreal_so_far = np.append(0, (odds["unreal"] > 0).cumsum())
    is_request = (odds["forget"] > _FORGET_ODDS) & ~is_foreign & (roles != _ASSISTANT)
    return own, is_foreign, unreal_so_far[1:] == unreal_so_far[firsts], is_request


def _topic_of(said: list[Sentence], weights: Weights) -> Words:
    """Return what the last sentence asks to forget, without the words that such requests are made of.

    Where it only says "that", it means the nearest sentence before it that names something.
    That sentence and its other clauses then lose their odds, so that they are never kept.
    """
    for place in reversed(range(len(said))):
        terms = said[place].terms()
        named: Words = terms[~(terms["term"][:, None] == weights["request_terms"]).any(axis=1)]
        if len(named):
            break
    if len(named) and place < len(said) - 1:
        clauses = takewhile(lambda each: each.text[-1] not in ".!?", reversed(said[:place]))
        for each in (said[place], *clauses):
            each.odds = _NEVER
    return named


def _threshold(message: Utterance, sentences: list[Sentence], policy: Policy | None) -> float:
    """Return the odds from which a message is kept. History records them, as a replay has no baseline."""
    episode, threshold = message.episode, KEEP_ODDS
    if policy:
        message.shift = policy.shift(sentences, episode.role)
        threshold = round((threshold if policy.budget is None else policy.budget) - message.shift, 3)
    elif episode.keep_odds is not None:
        threshold = episode.keep_odds
    if message.is_announced:
        episode.keep_odds = threshold
    return threshold


def _needs_question(reply: Sentence, both: Sentence, odds: float, threshold: float) -> bool:
    """Tell whether a short reply is to be kept with its question, since it does not stand alone."""
    is_bare = reply.text.count(" ") < _BARE_WORDS
    if reply.odds >= threshold:
        terms = both.terms()[["term", "weight"]].tolist()
        takes_up_question = len(set(terms)) < len(terms)
        return is_bare or (odds >= threshold and not takes_up_question)
    return odds >= threshold


def _choose(message: Utterance, sentences: list[Sentence], threshold: float) -> None:
    worded = {each.key: each for each in sentences if each.key}
    if worded:
        message.worthiest = max(worded.values(), key=_odds_of)
        # What was too long to read is kept.
        message.odds = message.worthiest.odds if message.is_whole else max(message.worthiest.odds, threshold)
        if message.odds >= threshold:
            message.threshold = least = min(threshold, message.worthiest.odds)
            message.kept = [each for each in worded.values() if each.odds >= least + _allowance(each.text)]


def _allowance(text: str) -> float:
    is_slight = text[-1] == "?" or text.count(" ") < _BARE_WORDS
    return _SLIGHT_BESIDE_KEPT if is_slight else _BESIDE_KEPT
