"""The alerts that incidents call for, on a clock that the test sets."""

import httpx
import pytest

from stream.analytics import alerts
from stream.analytics.marks import IncidentMark
from stream.analytics.webhook import quiet_seconds

MINUTE = 60_000


@pytest.fixture
def marks():
    return {}


@pytest.fixture
def sent(store, marks):
    def send_all(now_ms=0, problem=None):
        found = []
        with store.database.writing() as connection:
            while due := alerts.next_alert(connection, lambda _: marks, 1_000 + now_ms):
                alerts.note_attempt(connection, due, problem, 1_000 + now_ms)
                found.append(due)
        return found

    return send_all


def happen(store, incident, minutes, times=1):
    store.add(*(store.episode(f"{incident}-{minutes}-{n}", minutes, incident=incident) for n in range(times)))


def kinds(due):
    return [(each.type, each.latest.incident) for each in due]


def test_an_incident_is_told_of_when_it_is_new_jumps_or_is_back_and_never_when_ignored(store, sent, marks):
    happen(store, "i", 0)
    assert kinds(sent()) == [("incident.new", "i")]
    for hour in range(1, 6):
        happen(store, "i", 60 * hour, 3)
    assert sent() == []
    for expected in ([("incident.jump", "i")], []):
        happen(store, "i", 400 + len(expected), 20)
        assert kinds(sent()) == expected

    last_seen = 1_741_564_800_000 + 401 * MINUTE
    marks["i"] = IncidentMark(
        tenant="t", incident="i", state="resolved", at=store.published_ms, last_seen=last_seen
    )
    happen(store, "i", 30)  # as in a backfill
    assert sent() == []
    for expected in ([("incident.back", "i")], []):
        happen(store, "i", 700 + len(expected))
        assert kinds(sent()) == expected

    marks["j"] = IncidentMark(tenant="t", incident="j", state="ignored", at=0, last_seen=0)
    happen(store, "j", 0, 50)
    assert sent() == []


def test_an_open_incident_that_was_quiet_for_weeks_jumps(store, sent):
    happen(store, "i", 0)
    assert kinds(sent()) == [("incident.new", "i")]
    happen(store, "i", 20 * 24 * 60, 10)
    assert kinds(sent()) == [("incident.jump", "i")]


def test_a_storm_gives_a_few_alerts_and_the_last_counts_the_rest(store, sent):
    store.add(*(store.episode(f"e{n}", incident=f"i{n}") for n in range(100)))
    first = sent()
    assert (len(first), sum(each.others for each in first)) == (8, 92)
    for incident in "abc":
        happen(store, incident, 0)
    assert sent(4 * MINUTE) == []
    assert [each.others for each in sent(5 * MINUTE)] == [2]


def test_a_storm_across_tenants_is_limited_too_and_one_tenants_storm_silences_no_other(store, sent):
    store.add(*(store.episode(f"e{n}", incident=f"i{n}") for n in range(30)))
    assert len(sent()) == 8
    happen(store, "later", 0)
    store.add(store.episode("e", incident="i", tenant="other"))
    assert [(each.latest.tenant, each.others) for each in sent(MINUTE)] == [("other", 0)]
    store.add(*(store.episode("e", incident="i", tenant=f"t{n}") for n in range(100)))
    storm = sent(2 * MINUTE)
    assert len(storm) == 20 - 9
    assert (
        len(storm) + sum(each.others + 1 for each in sent(10 * MINUTE)) + sum(each.others for each in storm)
        == 101
    )


@pytest.mark.parametrize(
    ("status", "asked", "seconds"),
    [(429, "30", 30), (503, "9" * 400, 3600), (500, "soon", 0), (410, "", 3600)],
)
def test_a_receiver_may_ask_to_be_left_alone(status, asked, seconds):
    assert quiet_seconds(httpx.Response(status, headers={"retry-after": asked})) == seconds


def test_an_alert_is_tried_again_with_backoff_until_it_arrives_or_its_incident_is_erased(store, sent):
    happen(store, "i", 0)
    tried = {seconds: sent(1_000 * seconds, "away") for seconds in range(8)}
    assert [seconds for seconds, due in tried.items() if due] == [0, 1, 3, 7]
    assert store.read(alerts.undelivered) == (1, "away")
    assert [each.id for each in sent(MINUTE)] == [tried[0][0].id]
    happen(store, "j", 0)
    assert sent(MINUTE, "away")
    store.erase("t")
    assert sent(2 * MINUTE) == []
    assert not store.read(alerts.has_work)
