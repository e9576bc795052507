"""Rises when an agent says that something is done, though its call failed or was never made."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from stream.arrays import Floats
from stream.calls.claims import action_words, announcement_in, claims_in, is_about, is_bare, is_own_deed
from stream.calls.ids import ids_used
from stream.calls.outcomes import call_failed, root_cause
from stream.calls.tool_calls import ToolCall, only_reads, parse_tool_call
from stream.schema.episode import AcceptedEpisode
from stream.scoring.features.batch import BatchFeatures
from stream.scoring.features.observations import Observations
from stream.scoring.signal import BROKEN, ExactSignal, run_scope
from stream.text.excerpts import excerpt

_MOST_FAILED, _MOST_WORDS, _MOST_IDS = 4, 64, 8
_PAUSE_SECONDS = 3600
_CALL_AS_TEXT = re.compile(r'\{\s*"name":\s*"\w+",\s*"arguments":|<tool_call>')


class FailedAction(Struct, array_like=True, gc=False):
    tool: str
    words: tuple[str, ...]  # The first says what it does, and the others to what.
    call: str
    error: str
    # Where a like action has worked before, only a claim with one of these words or ids is about this one.
    marks: list[str] | None


class Actions(Struct, array_like=True):
    time: float = 0
    is_from_start: bool = False
    has_read: bool = False
    has_acted: bool = False
    last_failed: bool = False
    worked: list[str] = []
    failed: list[FailedAction] = []  # with no later call that worked, the newest first


class Claim(NamedTuple):
    sentence: str
    action: FailedAction | None  # None where no call could have done it


class FalseClaim(ExactSignal):
    names_the_cause = True
    state_type = Actions

    def state_scopes(self, episodes: Sequence[AcceptedEpisode]) -> dict[int, tuple[str | None, str]]:
        return {
            row: run_scope(each)
            for row, each in enumerate(episodes)
            if each.starts_run
            or each.role == "assistant"
            or (each.role != "user" and " ->" in (each.content or ""))
        }

    def update(self, seen: Observations, rows: Sequence[int], state: Actions) -> list[Claim | None]:
        findings: list[Claim | None] = []
        for row in rows:
            episode, time, found = seen.episodes[row], seen.times.item(row), None
            if _is_only_talk(episode, state):
                findings.append(None)
                continue
            if episode.session_id is None and abs(time - state.time) > _PAUSE_SECONDS:
                state.failed = []
            state.time, state.is_from_start = time, state.is_from_start or episode.starts_run
            if episode.role != "user" and (call := parse_tool_call(episode.content)):
                _note(state, call, episode)
            elif episode.role == "assistant":
                found = _false_claim(state, episode.content or "")
            findings.append(found)
        return findings

    def measure(self, batch: BatchFeatures) -> Floats:
        strengths = np.zeros(len(batch.seen))
        strengths[[row for row, _ in batch.findings(self.name)]] = BROKEN
        return strengths

    def explain(self, batch: BatchFeatures, row: int) -> str:
        sentence, action = batch.finding(self.name, row)
        truth = (
            f"{action.call} failed (“{action.error}”), and no later call did it"
            if action
            else "every call of the run only looked something up"
        )
        return f"Expected a true report, but the agent said “{excerpt(sentence, 120)}” although {truth}."

    def troubles(self, batch: BatchFeatures, scores: Floats) -> Iterator[tuple[int, str]]:
        for row, (_, action) in batch.findings(self.name):
            yield (
                row,
                f"Claimed success after {action.tool} failed" if action else "Claimed an action with no call",
            )
        for row, episode in enumerate(batch.seen.episodes):
            if episode.role == "assistant" and (title := _missing_call(episode)):
                yield row, title

    def repeats(self, batch: BatchFeatures, row: int, incident_repeats: int) -> int:
        """A claim to one person is no less surprising for having been made to another."""
        return 0


def _is_only_talk(episode: AcceptedEpisode, state: Actions) -> bool:
    """Tell whether an episode neither makes a call nor claims something that could be false."""
    text = episode.content or ""
    may_be_false = state.failed or (state.is_from_start and state.has_read and not state.has_acted)
    return not (episode.starts_run or " ->" in text or (may_be_false and claims_in(text)))


def _missing_call(episode: AcceptedEpisode) -> str | None:
    """Return the trouble with a turn whose call was only written out or announced."""
    text, trace = episode.content or "", episode.trace
    if trace and (trace.tools_called or trace.success is False):
        return None
    if ('"arguments"' in text or "<tool_call>" in text) and _CALL_AS_TEXT.search(text):
        return "Format error: a tool call was written as text"
    ends_turn = trace and (trace.tools_called == [] or episode.context == "invoke_agent")
    return "Announced an action, and made no call" if ends_turn and announcement_in(text) else None


def _note(state: Actions, call: ToolCall, episode: AcceptedEpisode) -> None:
    state.last_failed = False
    if only_reads(call.name):
        state.has_read = True
        return
    state.has_acted = True
    if not (words := action_words(call)):
        return
    marks = [*words, *(value.lower() for _, value in islice(ids_used(call), _MOST_IDS))]
    if not call_failed(episode):
        state.failed = [each for each in state.failed if set(words).isdisjoint(each.words)]
        state.worked = [*dict.fromkeys([*marks, *state.worked])][:_MOST_WORDS]
        return
    error = root_cause((episode.trace and episode.trace.error_message) or call.result)
    own = [each for each in marks if each not in state.worked] if words[0] in state.worked else None
    shown = f"{excerpt(call.name, 64)}({excerpt(call.arguments, 80)})"
    action = FailedAction(excerpt(call.name, 64), words, shown, excerpt(error, 80), own or None)
    state.failed = [action, *(each for each in state.failed if each.words != words)][:_MOST_FAILED]
    state.last_failed = True


def _false_claim(state: Actions, text: str) -> Claim | None:
    for sentence in claims_in(text):
        for action in state.failed:
            is_meant = is_about(sentence, action.words) or (state.last_failed and is_bare(sentence))
            if is_meant and (action.marks is None or any(each in sentence.lower() for each in action.marks)):
                return Claim(sentence, action)
        if state.is_from_start and state.has_read and not state.has_acted and is_own_deed(sentence):
            return Claim(sentence, None)
    return None
