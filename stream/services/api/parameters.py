"""The parameters that routes share: names, ids and days."""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from fastapi import Depends, HTTPException, Path, Query
from starlette.convertors import PathConvertor, register_url_convertor

from stream.analytics.entries import key_at, local_time
from stream.analytics.tables import ALWAYS, SLOT, KeyRange
from stream.schema.episode import normal_name, user_name
from stream.schema.limits import MAX_NAME_LENGTH
from stream.schema.times import parse_day

# The most tenants or agents that a reply lists.
MOST_NAMES = 1_000
_IN_PLACE = "Replaces the one in the path, for which `-` may then stand."


class _TextConvertor(PathConvertor):
    """`{name:text}` matches slashes, as `{name:path}` does, and line breaks too."""

    regex = r"[\s\S]+"


register_url_convertor("text", _TextConvertor())


# HTTP clients remove the segments `.` and `..` from a path, so each id can be given in the query instead.
async def _agent_id(
    agent_id: Annotated[str, Path(max_length=MAX_NAME_LENGTH)],
    given: Annotated[
        str | None, Query(alias="agent_id", max_length=MAX_NAME_LENGTH, description=_IN_PLACE)
    ] = None,
) -> str:
    return normal_name(given or agent_id)


async def _episode_id(
    id: Annotated[str, Path()],
    given: Annotated[str | None, Query(alias="id", description=_IN_PLACE)] = None,
) -> str:
    return given or id


async def _agent_filter(
    agent_id: Annotated[
        str | None, Query(max_length=MAX_NAME_LENGTH, description="Unset means all of the tenant's agents.")
    ] = None,
) -> str | None:
    return normal_name(agent_id) if agent_id else None


async def _user_filter(
    user_id: Annotated[str | None, Query(description="The person whom the agent served.")] = None,
) -> str | None:
    return user_name(user_id)


AgentId = Annotated[str, Depends(_agent_id)]
EpisodeId = Annotated[str, Depends(_episode_id)]
AgentFilter = Annotated[str | None, Depends(_agent_filter)]
UserFilter = Annotated[str | None, Depends(_user_filter)]


class LocalDays(NamedTuple):
    """The days from `first` to `last` in a zone, both included. None leaves that side open."""

    first: date | None
    last: date | None
    zone: ZoneInfo

    def keys(self, from_hour: int = 0) -> KeyRange:
        start = self._first_key(self.first, from_hour) if self.first else ALWAYS.start
        return KeyRange(start, self._first_key(self.last + timedelta(days=1)) if self.last else ALWAYS.end)

    def before(self) -> "LocalDays":
        """Return as many days just before these, or none if a side is open."""
        if self.first is None or self.last is None:
            return self._replace(first=date(1970, 1, 2), last=date(1970, 1, 1))
        length = min(self.last - self.first + timedelta(days=1), self.first - date(2, 1, 1))
        return self._replace(first=self.first - length, last=self.first - timedelta(days=1))

    def named(self) -> tuple[date | None, date | None, date | None, str]:
        """Return the first fields of an `AboutDays`."""
        return self.first if self.first == self.last else None, self.first, self.last, self.zone.key

    def _first_key(self, day: date, hour: int = 0) -> int:
        """Find the first slot at or after a local time, which a change of clocks may have skipped."""
        local = datetime.combine(day, time(hour))
        nearby = key_at(local.replace(tzinfo=UTC)) // SLOT
        # Zones lie within 16 hours of UTC.
        slots = range(nearby - 64, nearby + 64)
        found = next(
            (slot for slot in slots if local_time(slot, self.zone).replace(tzinfo=None) >= local), nearby
        )
        return min(max(found * SLOT, ALWAYS.start), ALWAYS.end)


async def _zone(
    tz: Annotated[
        str, Query(description="The IANA time zone of days and hours, such as `Asia/Kolkata`.")
    ] = "UTC",
) -> ZoneInfo:
    if (name := _zone_names().get(tz.strip().lower())) is None:
        raise HTTPException(
            422, f"tz: {tz!r:.60} is not a time zone; send a name such as Europe/Paris or UTC"
        )
    return ZoneInfo(name)


Zone = Annotated[ZoneInfo, Depends(_zone)]


async def _local_days(
    zone: Zone,
    date: Annotated[
        str | None, Query(description="One day, by `created_at`: `today`, `yesterday` or YYYY-MM-DD.")
    ] = None,
    first: Annotated[
        str | None,
        Query(alias="from", description="The first day, in place of `date`. Either end may be open."),
    ] = None,
    last: Annotated[str | None, Query(alias="to", description="The last day, which is included.")] = None,
) -> LocalDays:
    if date is not None:
        if (first, last) != (None, None):
            raise HTTPException(422, "date: send either `date`, or `from` and `to`")
        day = _parsed("date", date, zone)
        return LocalDays(day, day, zone)
    start, end = (
        None if text is None else _parsed(name, text, zone) for name, text in (("from", first), ("to", last))
    )
    if start and end and start > end:
        raise HTTPException(422, f"from: {start} is after `to`, which is {end}")
    return LocalDays(start, end, zone)


def or_today(days: LocalDays) -> LocalDays:
    today = datetime.now(days.zone).date()
    return days if days.first or days.last else LocalDays(today, today, days.zone)


def _parsed(name: str, text: str, zone: ZoneInfo) -> date:
    try:
        return parse_day(text, datetime.now(zone).date())
    except ValueError as error:
        raise HTTPException(422, f"{name}: {error}") from None


@cache
def _zone_names() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


# Both sides are open where the request names no day.
AnyDays = Annotated[LocalDays, Depends(_local_days)]


async def _named_days(days: AnyDays) -> LocalDays:
    return or_today(days)


NamedDays = Annotated[LocalDays, Depends(_named_days)]
