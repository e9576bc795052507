"""Lanes work in rounds: that paces their transactions, and lets one call to the engine serve them all."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream.baseline.model import Baseline
from stream.engine.core import Engine
from stream.events.episode import AcceptedEpisode
from stream.scoring.agent_state import AgentKey, AgentState
from stream.scoring.batch import Outcome

# The longest that a lane waits for the others' state to arrive from Redis.
_GATHER_SECONDS = 0.005


class _Request(NamedTuple):
    episodes: Sequence[AcceptedEpisode]
    baselines: Mapping[str, Baseline]
    states: dict[AgentKey, AgentState]
    answer: asyncio.Future[Outcome]


class Rounds:
    def __init__(self, engine: Engine, interval_seconds: float) -> None:
        self._engine, self._interval = engine, interval_seconds
        self._loop = asyncio.get_running_loop()
        self._last_start = float("-inf")
        self._next: asyncio.Event | None = None
        self._expected = 0
        self._requests: list[_Request] = []
        self._timer: asyncio.TimerHandle | None = None

    async def next(self) -> None:
        """Wait for the next round. After an idle interval it starts at once."""
        if self._next is None:
            self._next = asyncio.Event()
            self._loop.call_at(self._last_start + self._interval, self._start, self._next)
        await self._next.wait()
        self._expected += 1

    async def score(
        self,
        episodes: Sequence[AcceptedEpisode],
        baselines: Mapping[str, Baseline],
        states: dict[AgentKey, AgentState],
    ) -> Outcome:
        """As Engine.score. `states` must have a key for each agent, and no two callers share an agent."""
        request = _Request(episodes, baselines, states, self._loop.create_future())
        self._requests.append(request)
        if len(self._requests) >= self._expected:
            self._score_requests()
        elif self._timer is None:
            self._timer = self._loop.call_later(_GATHER_SECONDS, self._score_requests)
        return await request.answer

    def _start(self, event: asyncio.Event) -> None:
        self._last_start, self._next, self._expected = self._loop.time(), None, len(self._requests)
        event.set()

    def _score_requests(self) -> None:
        if self._timer:
            self._timer.cancel()
        requests, self._requests, self._timer = self._requests, [], None
        self._expected -= len(requests)
        requests = [request for request in requests if not request.answer.done()]
        try:
            for group in _by_baselines(requests):
                for request, outcome in zip(group, self._score_together(group), strict=True):
                    request.answer.set_result(outcome)
        except Exception as error:
            for request in requests:
                if not request.answer.done():
                    request.answer.set_exception(error)

    def _score_together(self, requests: Sequence[_Request]) -> list[Outcome]:
        if len(requests) == 1:
            return [self._engine.score(*requests[0][:3])]
        states = {agent: state for request in requests for agent, state in request.states.items()}
        baselines = {tenant: each for request in requests for tenant, each in request.baselines.items()}
        whole = self._engine.score(
            [each for request in requests for each in request.episodes], baselines, states
        )

        outcomes = [Outcome() for _ in requests]
        outcome_of = {}
        for request, outcome in zip(requests, outcomes, strict=True):
            for agent in request.states:
                request.states[agent], outcome_of[agent[1]] = states[agent], outcome
        for episode, scored, tick in zip(whole.history, whole.scored, whole.ticks, strict=True):
            outcome = outcome_of[episode.agent_id]
            outcome.history.append(episode)
            outcome.scored.append(scored)
            outcome.ticks.append(tick)
        for refusal in whole.refused:
            outcome_of[refusal[0].agent_id].refused.append(refusal)
        return outcomes


def _by_baselines(requests: list[_Request]) -> list[list[_Request]]:
    """All together, unless a tenant's baseline changed between two of them."""
    chosen: dict[str, Baseline] = {}
    pairs = (pair for request in requests for pair in request.baselines.items())
    if all(chosen.setdefault(tenant, baseline) is baseline for tenant, baseline in pairs):
        return [requests] if requests else []
    return [[request] for request in requests]
