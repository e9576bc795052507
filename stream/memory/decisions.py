"""What one message does to a person's memory, as the pair model judges its matches."""

from collections.abc import Sequence
from math import inf
from operator import itemgetter

from msgspec import Struct
from xxhash import xxh3_64_hexdigest

from stream.memory.index import Sentence
from stream.memory.messages import Utterance
from stream.memory.pairs import Pair, pair_odds
from stream.memory.sentences import MOST_SENTENCES
from stream.memory.store import Person, Stored, memory_of
from stream.memory.weights import Weights
from stream.schema.memories import Conflict, Correction, MemoryChange, Statement

# The pair model's log odds from which a statement replaces another, and from which it conflicts with it.
REPLACE_ODDS, CONFLICT_ODDS = 1.25, -2.75
# Agents and logs mostly report on one thing after another, so their changes must be plainer than a user's.
_NOT_A_USER = 1.5
_MOST_CONFLICTS, _MOST_CONFLICTS_IN_ALL = 3, 24
_first = itemgetter(0)


class Compared(Struct, gc=False):
    sentence: Sentence
    known: Sentence | None  # the same words, said before
    pairs: list[Pair]  # with its matches


class Lookup(Struct, gc=False):
    """What the index had for one message, and what left it."""

    message: Utterance
    person: Person
    speaker: str
    time: float
    turn: int = 0  # It stays 0 if nothing is kept.
    likeness: float = 0.0  # the best score of any match
    compared: list[Compared] = []
    forgotten: Sequence[Sentence] = ()
    dropped: Sequence[Sentence] = ()

    def repeats(self, held: Sentence) -> bool:
        """Tell whether the message says a stored sentence again. Its other sentences cannot change it."""
        return any(each.known is held for each in self.compared)


class LikeliestChange(Struct, frozen=True, gc=False):
    """The likeliest change of an earlier statement."""

    odds: float = -inf
    is_sure: bool = False
    earlier: str = ""
    later: str = ""


class Decision(Struct, gc=False):
    odds: float  # that a later task needs the message
    shift: float  # what the tenant's labels add to them
    other_values: float  # as in Utterance
    likeness: float = 0.0  # to the earlier statement that it is most like
    change: LikeliestChange = LikeliestChange()
    is_settled: bool = False  # whether it was worth keeping or a correction, so nothing else is to keep it
    statements: list[Statement] = []
    revises: str | None = None
    forgets: list[str] = []
    memories: list[MemoryChange] = []
    dropped: int = 0  # how many statements left the comparison


def statement_id(*parts: str) -> str:
    return xxh3_64_hexdigest("\0".join(parts).encode(errors="replace"))


def settle(found: Lookup, decision: Decision, weights: Weights) -> None:
    message, person = found.message, found.person
    decision.likeness = found.likeness
    decision.is_settled = bool(message.kept or message.topics or message.episode.corrections)
    for correction in message.episode.corrections or ():
        _correct(correction, person, decision)
    for sentence in found.forgotten:
        for statement in sentence.records:
            person.drop(statement)
            decision.forgets.append(statement.id)
            key = person.key
            decision.memories.append(MemoryChange(key.tenant, key.agent_id, key.user_id, statement.id, None))
    replaced: list[Stored] = []
    for compared in found.compared:
        if not found.turn:
            _changed_by(found, compared, decision, weights)
        elif compared.known:
            replaced += _repeat(found, compared.sentence, compared.known, decision, weights)
        else:
            sure, doubted = _changed_by(found, compared, decision, weights)
            stored = _keep(found, compared.sentence, compared.sentence, sure, doubted, decision)
            replaced += sure if stored.status == "current" else ()
    if replaced:
        decision.revises = _wholly_replaced(replaced, person, message.episode.id)
    for sentence in found.dropped:
        for statement in sentence.records:
            person.drop(statement)
            person.dropped.setdefault(found.turn, []).append(statement.id)
            decision.dropped += 1
    if not message.episode.is_remembered:
        decision.memories.clear()


def _changed_by(
    found: Lookup, compared: Compared, decision: Decision, weights: Weights
) -> tuple[list[Stored], list[Stored]]:
    """Return the current statements that a sentence surely changes, and those that it may change.

    Where it surely changes one that was said later, that one alone is returned: the sentence is outdated.
    """
    if not compared.pairs:
        return [], []
    sure: list[Stored] = []
    doubted: dict[str, Stored] = {}
    person, sentence, time = found.person, compared.sentence, found.time
    least = REPLACE_ODDS if found.speaker == "user" else REPLACE_ODDS + _NOT_A_USER
    may_replace = found.turn > 0 and sentence.is_asserted and not sentence.is_foreign
    judged = [(*pair_odds(pair, weights), pair) for pair in compared.pairs]
    for changes, replaces, pair in sorted(judged, key=_first, reverse=True):
        held = pair.later if (is_late := pair.later is not sentence) else pair.earlier
        if found.repeats(held):
            continue
        statement = held.records[-1]
        is_sure = may_replace and replaces >= least and not held.is_foreign
        if is_late:
            if is_sure and not sure and statement.status != "deleted":
                return [statement], []
        elif current := statement if statement.status == "current" else _current(statement, person):
            is_sure = is_sure and current is statement
            if (is_sure, changes) > (decision.change.is_sure, decision.change.odds):
                decision.change = LikeliestChange(changes, is_sure, current.text, sentence.text)
            if is_sure:
                sure.append(statement)
            elif changes >= CONFLICT_ODDS and current.time <= time:
                doubted[current.id] = current
    return sure, [each for each in doubted.values() if each not in sure] if sure else list(doubted.values())


def _repeat(
    found: Lookup, said: Sentence, known: Sentence, decision: Decision, weights: Weights
) -> list[Stored]:
    """Note that stored words were said again. If they were no longer current, they are a new statement."""
    person, last, time = found.person, known.records[-1], found.time
    last.turn, last.time = found.turn, max(last.time, time)
    person.touch(last)
    if last.status == "current" and found.message.is_announced and not last.is_announced:
        # An earlier release may have skipped it, so a store need not have it yet.
        _keep(found, said, known, [last], [], decision)
        return []
    successor = _current(last, person)
    if successor is last or (successor and time < successor.time) or time < last.time:
        return []
    sure, doubted = list[Stored](), list[Stored]()
    if successor and not found.repeats(held := person.by_id[successor.id][1]):
        pair = Pair(said, held, 0.8, 0, 0, 1, found.turn - successor.turn, time - successor.time)
        changes, replaces = pair_odds(pair, weights)
        # One of the two has replaced the other before, so it is only in doubt whether all of it goes.
        least = CONFLICT_ODDS if len(held.terms()) <= 2 * len(said.terms()) else REPLACE_ODDS
        is_sure = said.is_asserted and replaces >= least
        decision.change = LikeliestChange(max(changes, REPLACE_ODDS), is_sure, successor.text, said.text)
        sure, doubted = ([successor], []) if is_sure else ([], [successor])
    _keep(found, said, known, sure, doubted, decision)
    return sure


def _keep(
    found: Lookup,
    said: Sentence,
    held: Sentence,
    sure: list[Stored],
    doubted: list[Stored],
    decision: Decision,
) -> Stored:
    message, person, episode = found.message, found.person, found.message.episode
    own_id, time = statement_id(person.key.scope, episode.agent_id, episode.id, said.text), found.time
    while own_id in person.by_id:
        own_id = statement_id(own_id)
    conflicts = []
    if doubted:
        room = _MOST_CONFLICTS_IN_ALL - sum([len(each.conflicts) for each in decision.statements])
        conflicts = [
            Conflict(each.id, each.episode_id, each.text) for each in doubted[: min(_MOST_CONFLICTS, room)]
        ]
    session = None if episode.session_id is None else str(episode.session_id)
    stored = Stored(
        *(person.next_number, own_id, said.text, found.speaker, episode.id, session, time),
        *(said.odds, said.is_foreign, message.is_whole, message.is_announced, found.turn, time),
        conflicts=[each.id for each in conflicts],
    )
    person.add(stored, held)
    if sure and sure[0].time > time:
        stored.status, stored.replaced_by = "replaced", sure[0].id
    else:
        decision.statements.append(Statement(own_id, said.text, [each.id for each in sure], conflicts))
    _publish(stored, person, decision)
    for each in sure if stored.status == "current" else ():
        each.status, each.replaced_by = "replaced", own_id
        _publish(each, person, decision)
    return stored


def _current(statement: Stored, person: Person) -> Stored | None:
    """Return the statement if it is current, or else the current one that has taken its place."""
    for _ in person.by_id:
        if statement.status == "current":
            return statement
        if statement.replaced_by not in person.by_id:
            break
        statement = person.by_id[statement.replaced_by][0]
    return None


def _wholly_replaced(replaced: list[Stored], person: Person, own_id: str) -> str | None:
    """Return the id of an earlier episode that these replacements leave nothing of."""
    for statement in replaced:
        own = person.of_same_episode(statement, MOST_SENTENCES)
        if statement.episode_id != own_id and all(
            each.is_of_whole and each.status != "current" for each in own
        ):
            return statement.episode_id
    return None


def _correct(correction: Correction, person: Person, decision: Decision) -> None:
    """Apply a correction. One that names an unknown memory, or a deleted successor, changes nothing."""
    if correction.id not in person.by_id:
        return
    statement = person.by_id[correction.id][0]
    if correction.status == "replaced" and correction.replaced_by:
        successor = person.by_id.get(correction.replaced_by)
        if not successor or _current(successor[0], person) in (None, statement):
            return
    if correction.status:
        statement.status = correction.status
        statement.replaced_by = correction.replaced_by if correction.status == "replaced" else None
    statement.conflicts = []
    _publish(statement, person, decision)
    for other, _ in person.by_id.values():
        if statement.id in other.conflicts:
            other.conflicts = [each for each in other.conflicts if each != statement.id]
            _publish(other, person, decision)


def _publish(statement: Stored, person: Person, decision: Decision) -> None:
    person.touch(statement)
    key = person.key
    decision.memories.append(
        MemoryChange(key.tenant, key.agent_id, key.user_id, statement.id, memory_of(key, statement))
    )
