"""Posting alerts to `alert_url`, signed as Standard Webhooks describes."""

import asyncio
import base64
import hmac
import html
import random
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from http import HTTPStatus
from urllib.parse import urlencode

import httpx
import msgspec
import structlog
from prometheus_client import Gauge

from stream.analytics import alerts
from stream.analytics.incidents import title_of
from stream.analytics.marks import IncidentMarks
from stream.runtime.database import Database
from stream.runtime.probes import counter
from stream.runtime.service import Service
from stream.settings.services import signing_key

_PART = "alerts"
_TIMEOUT_SECONDS = 15
_LONGEST_QUIET_SECONDS = 3600
_HEADLINES = {
    "incident.new": "New incident",
    "incident.back": "Incident is back",
    "incident.jump": "Incident jumped",
}

_ALERTS = counter("surprise_alerts", "Attempts to post an alert.", result=("delivered", "failed"))
_UNDELIVERED = Gauge("surprise_alerts_undelivered", "Alerts whose last attempt failed.")

logger = structlog.get_logger()


class Alert(msgspec.Struct):
    """The body of a post to `alert_url`. `others` counts the alerts that the rate limit folded into it."""

    id: str
    type: alerts.AlertType
    timestamp: datetime
    tenant: str
    incident: str
    title: str
    count: int
    others: int
    url: str
    text: str


class Alerter:
    def __init__(
        self,
        service: Service,
        database: Database,
        marks: IncidentMarks,
        why_partial: Callable[[], Awaitable[str | None]],
    ) -> None:
        self._service, self._settings = service, service.settings
        self._database, self._marks, self._why_partial = database, marks, why_partial
        self._quiet_until = 0.0

    async def run(self) -> None:
        if url := self._settings.alert_url:
            async with httpx.AsyncClient(timeout=_TIMEOUT_SECONDS) as client:
                await self._service.repeat(_PART, 1, lambda: self._send_due(client, url.get_secret_value()))

    async def _send_due(self, client: httpx.AsyncClient, url: str) -> None:
        database = self._database
        # A database that is still filling would take an old incident for a new one.
        if await self._why_partial():
            return
        if await database.read(alerts.has_work):
            await self._marks.catch_up()
            while time.monotonic() >= self._quiet_until and (
                due := await database.write(alerts.next_alert, self._marks.of, _now_ms())
            ):
                self._service.beat(_PART)
                problem = await self._post(client, url, self._alert_of(due))
                await database.write(alerts.note_attempt, due, problem, _now_ms())
                _ALERTS.labels("failed" if problem else "delivered").inc()
                if problem:
                    logger.warning("an alert was not delivered, and will be sent again", why=problem)
        _UNDELIVERED.set((await database.read(alerts.undelivered)).alerts)

    async def _post(self, client: httpx.AsyncClient, url: str, alert: Alert) -> str | None:
        """Return what went wrong, in words that never hold the address, which may be a secret."""
        body, now = msgspec.json.encode(alert), int(time.time())
        headers = {"content-type": "application/json", "webhook-id": alert.id, "webhook-timestamp": str(now)}
        if secret := self._settings.alert_secret:
            headers["webhook-signature"] = signature(signing_key(secret), alert.id, now, body)
        try:
            async with (
                asyncio.timeout(_TIMEOUT_SECONDS),
                client.stream("POST", url, content=body, headers=headers) as reply,
            ):
                if reply.is_success:
                    return None
                problem, seconds = f"the receiver answered {reply.status_code}", quiet_seconds(reply)
        except (httpx.HTTPError, TimeoutError) as error:
            problem, seconds = f"the receiver did not answer ({type(error).__name__})", 0
        # The jitter keeps replicas from trying again together.
        self._quiet_until = time.monotonic() + seconds + random.uniform(0.1, 1)
        return problem

    def _alert_of(self, due: alerts.DueAlert) -> Alert:
        scored, settings = due.latest, self._settings
        incident, title = scored.incident or "", title_of(scored)
        place = {"tenant": scored.tenant, "date": scored.created_at.date(), "tz": "UTC", "view": "incident"}
        page = settings.page_url or f"http://127.0.0.1:{settings.api_port}"
        url = f"{page.rstrip('/')}/?{urlencode(place | {'incident': incident})}"
        others = f", and {due.others:,} more on the page" if due.others else ""
        what = f"{_HEADLINES[due.type]} in {plain(scored.tenant)}: {plain(title)}"
        text = f"{what} ({due.episodes:,} in an hour){others} {url}"
        names = f"alert_{due.id % 2**64:016x}", due.type, datetime.fromtimestamp(due.at_ms / 1000, UTC)
        return Alert(*names, scored.tenant, incident, title, due.episodes, due.others, url, text)


def quiet_seconds(reply: httpx.Response) -> float:
    """Return how long a receiver that refused an alert wants to be left alone."""
    if reply.status_code == HTTPStatus.GONE:
        return _LONGEST_QUIET_SECONDS
    asked = reply.headers.get("retry-after", "")
    return min(float(asked), _LONGEST_QUIET_SECONDS) if asked.isdecimal() else 0


def signature(key: bytes, id: str, timestamp: int, body: bytes) -> str:
    digest = hmac.digest(key, f"{id}.{timestamp}.".encode() + body, "sha256")
    return f"v1,{base64.b64encode(digest).decode()}"


def plain(text: str) -> str:
    """Quote a text as code on one line, so that no chat service makes a mention, a link or markup of it."""
    printable = "".join(each if each.isprintable() else " " for each in text.replace("`", "'"))
    escaped = html.escape(" ".join(printable.split()), quote=False)
    # Some find mentions and addresses even in code, unless a space of no width is in them.
    return "`" + escaped.replace("@", "@\u200b").replace("://", ":\u200b//") + "`"


def _now_ms() -> int:
    return int(time.time() * 1000)
