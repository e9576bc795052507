"""The gate reads a batch's messages, finds what each may be about, and settles what is kept and replaced.

Deleting a true memory is the worst error, skipping a needed one the next, and keeping a stale one the least.
So only a sure change replaces, a doubt is a conflict, and what cannot be read is kept.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from stream.calls.tool_calls import tool_of
from stream.memory.decisions import Compared, Decision, Lookup, settle
from stream.memory.index import Index, Sentence
from stream.memory.messages import (
    Conversation,
    Conversations,
    Utterance,
    conversation_key,
    read_messages,
    speaker_of,
)
from stream.memory.pairs import Pair
from stream.memory.policy import Policy
from stream.memory.released import released_key, take_released
from stream.memory.store import MOST_STATEMENTS, People, Person, person_key
from stream.memory.weights import Weights, shipped_weights
from stream.schema.episode import AcceptedEpisode
from stream.schema.sections import StateKey, States

# The least score of the best match, the second and the third. Under it, the pair model finds next to nothing.
_LEAST_SCORES, _LEAST_IF_SKIPPED, _LEAST_IF_NOT_A_USER = (0.14, 0.3, 0.45), (0.3,), (0.35,)
# A message under these odds of being needed is not looked up.
_IDLE_ODDS = -3.5
_REQUEST_FOR_A_CALL = re.compile(r"[\w.:-]{1,256}\((?:\{|\)$)")


def is_message(episode: AcceptedEpisode) -> bool:
    """Tell whether an episode is somebody's words, or a correction of their memory."""
    if episode.corrections:
        return True
    if not (content := episode.content) or episode.is_instruction:
        return False
    is_request = episode.role == "assistant" and "(" in content and _REQUEST_FOR_A_CALL.match(content)
    return episode.role == "user" or not (is_request or tool_of(episode))


def memory_keys(episodes: Sequence[AcceptedEpisode]) -> list[StateKey]:
    """Return the sections that the gate needs. The heads among them name further pages."""
    senders = {_sender_of(each): each for each in episodes if is_message(each)}.values()
    remembered = [each for each in senders if each.is_remembered]
    keys = *map(conversation_key, senders), *map(person_key, remembered), *map(released_key, remembered)
    return list(filter(None, dict.fromkeys(keys)))


def decide(
    episodes: Sequence[AcceptedEpisode], states: States, policies: Mapping[str, Policy] | None
) -> list[Decision | None]:
    """Return the decision for each row that is a message, and move the people's memories forward.

    Without `policies` the episodes are history, whose records say which threshold they were judged by.
    """
    decisions: list[Decision | None] = [None] * len(episodes)
    weights = shipped_weights()
    for message, found in search(episodes, states, policies, weights):
        decision = Decision(message.odds, message.shift, message.other_values)
        if found:
            settle(found, decision, weights)
        # The statements of an earlier release come before the episode that brought them in.
        if earlier := decisions[message.row]:
            decision.memories[:0] = earlier.memories
        decisions[message.row] = decision
    return decisions


def search(
    episodes: Sequence[AcceptedEpisode],
    states: States,
    policies: Mapping[str, Policy] | None,
    weights: Weights,
) -> Iterator[tuple[Utterance, Lookup | None]]:
    """Yield each message with what its speaker's index has for it. `states` is written at the end."""
    people, conversations = People(states, weights), Conversations(states)
    senders: dict[tuple[object, ...], Conversation] = {}
    messages: list[Utterance] = []
    for row, episode in enumerate(episodes):
        if is_message(episode):
            if (conversation := senders.get(sender := _sender_of(episode))) is None:
                conversation = senders[sender] = conversations[conversation_key(episode)]
                messages += take_released(row, episode, states) if episode.is_remembered else ()
            is_announced = policies is not None or episode.keep_odds is not None
            messages.append(Utterance(row, episode, conversation, is_announced))
    read_messages([each for each in messages if not each.episode.corrections], weights, policies or {})
    for message in messages:
        episode, found = message.episode, None
        # A user's message that is skipped may still surprise by what it contradicts.
        may_surprise = episode.role == "user" and message.odds > _IDLE_ODDS
        if message.kept or may_surprise or message.topics or episode.corrections:
            found = _look_up(message, people.of(episode))
        if episode.role == "user" and episode.is_remembered:
            message.conversation.turn = found.turn if found else 0
        yield message, found
    conversations.save()
    people.save()


def _sender_of(episode: AcceptedEpisode) -> tuple[object, ...]:
    """Return what decides the sections that a message needs. It is cheaper to make than their keys."""
    return (
        episode.tenant,
        episode.agent_id,
        episode.user_id,
        episode.session_id,
        episode.role,
        episode.context,
        episode.is_remembered,
    )


def _look_up(message: Utterance, person: Person) -> Lookup:
    """Compare a message with the speaker's index, and then add its sentences there."""
    speaker = speaker_of(message.episode)
    index, found = (
        person.indexes[speaker],
        Lookup(message, person, speaker, message.episode.created_at.timestamp()),
    )
    if message.topics:
        found.forgotten = _forget(message, person, index)
    skipped = [message.worthiest] if speaker == "user" and message.worthiest else []
    for sentence in message.kept or skipped:
        known = index.by_key.get(sentence.key)
        # A stored statement that comes back as an item of a list was put there by a program.
        if not (known and sentence.is_listed and message.kept):
            is_new = index.places and not known and sentence.odds >= message.threshold
            found.compared.append(Compared(sentence, known, _pairs(found, index, sentence) if is_new else []))
    if message.kept and found.compared:
        found.turn = person.turn = person.turn + 1
        for each in found.compared:
            if held := each.known:
                held.turn, held.time = found.turn, max(held.time, found.time)
            else:
                each.sentence.turn, each.sentence.time = found.turn, found.time
                index.add(each.sentence)
        if len(index.places) > MOST_STATEMENTS:
            found.dropped = sorted(index.places, key=lambda each: each.odds)[: MOST_STATEMENTS // 20]
            index.remove(found.dropped)
    return found


def _pairs(found: Lookup, index: Index, sentence: Sentence) -> list[Pair]:
    pairs: list[Pair] = []
    if matches := index.search(sentence):
        best, turn, time = matches[0][1], found.person.turn + 1, found.time
        found.likeness = max(found.likeness, best)
        of_a_user = _LEAST_SCORES if found.message.kept else _LEAST_IF_SKIPPED
        least_scores = of_a_user if found.speaker == "user" else _LEAST_IF_NOT_A_USER
        for (place, score, crowd), least in zip(matches, least_scores, strict=False):
            if score < least:
                break
            held = index.places[place]
            later, earlier = (held, sentence) if time < held.time else (sentence, held)
            seconds = abs(time - held.time)
            pairs.append(
                Pair(later, earlier, score, best - score, len(pairs), crowd, turn - held.turn, seconds)
            )
    return pairs


def _forget(message: Utterance, person: Person, own: Index) -> list[Sentence]:
    forgotten: list[Sentence] = []
    for request, topic in message.topics:
        # The indexes' own order depends on when the person was loaded.
        for index in map(person.indexes.__getitem__, sorted(person.indexes)) if len(topic) else [own]:
            if named := index.about(topic) if len(topic) else index.said_in(message.conversation.turn):
                index.remove(named)
                forgotten += named
        # The request names what was to go, so it must not stay in its place.
        message.kept = [each for each in message.kept if each is not request]
        message.worthiest = None
    return forgotten
