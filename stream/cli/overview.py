"""What `score` says of a whole file: its sessions and its incidents."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from msgspec import Struct

from stream.analytics.trouble import SessionSummary, incident_rank
from stream.schema.outputs import SCHEMA_VERSION, Scored, Tick
from stream.terminal import out, plain, print_table

_MOST_AGENTS, _MOST_CALM = 3, 20

_SessionKey = tuple[str, str, str | None, str]


class SessionLine(Struct, kw_only=True):
    """A line of `score --by session`."""

    schema_version: int = SCHEMA_VERSION
    tenant: str
    agent_id: str
    user_id: str | None
    session_id: str | int
    count: int = 0
    first_seen: datetime
    last_seen: datetime
    trouble: float = 0.0
    reasons: list[str] = []


@dataclass
class _Incident:
    title: str
    last: datetime
    count: int = 0
    peak: float = 0.0
    agents: set[str] = field(default_factory=set)
    users: set[str] = field(default_factory=set)
    sessions: set[_SessionKey] = field(default_factory=set)


class Overview:
    """Sums up scored episodes by session and by incident."""

    def __init__(self) -> None:
        self.without_session = 0
        self._sessions: dict[_SessionKey, tuple[SessionLine, SessionSummary]] = {}
        self._incidents: dict[str, _Incident] = {}

    def add(self, episodes: Iterable[Scored], ticks: Iterable[Tick]) -> None:
        for episode, tick in zip(episodes, ticks, strict=True):
            key = self._add_to_session(episode, tick)
            if episode.incident is None:
                continue
            incident = self._incidents.setdefault(episode.incident, _Incident("", episode.created_at))
            if episode.created_at >= incident.last:
                incident.title, incident.last = episode.incident_title or episode.reason, episode.created_at
            incident.count, incident.peak = incident.count + 1, max(incident.peak, episode.surprise)
            incident.agents.add(episode.agent_id)
            incident.users.update(filter(None, [episode.user_id]))
            incident.sessions.update(filter(None, [key]))

    def sessions(self) -> list[SessionLine]:
        """Return the sessions, the most troubled first, and among equals the latest."""
        for line, summary in self._sessions.values():
            line.trouble, line.reasons = summary.trouble, summary.reasons
        lines = (line for line, _ in self._sessions.values())
        return sorted(
            lines, key=lambda each: (-each.trouble, -each.last_seen.timestamp(), str(each.session_id))
        )

    def show_sessions(self, most: int | None = None) -> None:
        """Print the sessions with an incident and the latest others, so that the first stay in view."""
        lines = self.sessions()
        shown = lines[: most or sum(each.trouble > 0 for each in lines) + _MOST_CALM]
        rows = [
            (
                f"{each.trouble:.2f}",
                f"{each.last_seen:%m-%d %H:%M}",
                plain(each.session_id, "bold")
                + plain(f"  {each.agent_id} ({each.count:,})", "dim")
                + plain("".join(f"\n{reason}" for reason in each.reasons)),
            )
            for each in shown
        ]
        if rows:
            print_table(["trouble", "last (UTC)", "session, agent (episodes) and reasons"], rows, "Sessions")
        if not most and len(shown) < len(lines):
            out.print(f"{len(lines) - len(shown):,} more have no incident. Pipe the output to list them all.")

    def show_incidents(self, most: int = 10) -> None:
        ranked = sorted(self._incidents, key=lambda incident: (-self._rank(incident), incident))[:most]
        rows = [
            (
                each.title,
                f"{each.count:,}",
                f"{len(each.sessions):,}",
                _agents(each),
                f"{each.last:%m-%d %H:%M}",
            )
            for each in map(self._incidents.__getitem__, ranked)
        ]
        if rows:
            print_table(["incident", "episodes", "sessions", "agents", "last (UTC)"], rows, "\nTop incidents")

    def _add_to_session(self, episode: Scored, tick: Tick) -> _SessionKey | None:
        if episode.session_id is None:
            self.without_session += 1
            return None
        key, time = (
            (episode.tenant, episode.agent_id, episode.user_id, str(episode.session_id)),
            episode.created_at,
        )
        if key not in self._sessions:
            line = SessionLine(
                tenant=episode.tenant,
                agent_id=episode.agent_id,
                user_id=episode.user_id,
                session_id=episode.session_id,
                first_seen=time,
                last_seen=time,
            )
            self._sessions[key] = line, SessionSummary()
        line, summary = self._sessions[key]
        line.count += 1
        line.first_seen, line.last_seen = min(line.first_seen, time), max(line.last_seen, time)
        summary.add(episode, tick)
        return key

    def _rank(self, name: str) -> float:
        incident = self._incidents[name]
        return incident_rank(
            episodes=incident.count,
            sessions=len(incident.sessions),
            users=len(incident.users),
            got_past=sum(name in self._sessions[key][1].got_past for key in incident.sessions),
            peak=incident.peak,
        )


def _agents(incident: _Incident) -> str:
    more = " and more" if len(incident.agents) > _MOST_AGENTS else ""
    return ", ".join(sorted(incident.agents)[:_MOST_AGENTS]) + more
