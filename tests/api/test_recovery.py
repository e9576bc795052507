"""The analytics through erasures, kills and a database that loses its rows, on both kinds of database."""

import json
import time
from collections import Counter
from contextlib import closing

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from stream.analytics.sink import discard_analytics, erase_analytics, open_database
from stream.runtime.deployment import operate
from stream.schema.internal import Erasure
from tests.api.harness import Api, make_scored, make_tick, new_settings, time_of
from tests.support.databases import holds, new_database, restored_afterwards
from tests.support.system import System, eventually

DAY = "2025-03-10"


class Analytics:
    """An api without workers, everything that was put in its scored topic, and its database."""

    def __init__(self, system):
        self.system, self.outputs = system, []
        self.api = Api(system.start("api", api_wait_seconds=0.1))
        self.database = system.operate(_database_of)

    def send(self, count, tenant, **changes):
        seed = len(self.outputs)
        made = [
            each | changes for each in make_scored(count, DAY, tenant=tenant, seed=seed, prefix=f"{seed}.")
        ]
        self.system.send(made, topic=self.system.topics.scored)
        self.outputs += made

    def assert_right(self, tenant):
        self.api.wait_for(self.outputs, date=DAY, tenant=tenant)
        for query in ({}, {"agent_id": "agent-0"}, {"min_novelty": 0.5, "tz": "Asia/Kolkata"}):
            self.api.assert_agrees(self.outputs, date=DAY, tenant=tenant, limit=100, **query)
        own = [each for each in self.outputs if each["tenant"] == tenant]
        eventually(
            lambda: (
                sum(day["total_episodes"] for day in self.api.read("/memory/days", tenant=tenant)["days"])
                == len(own)
            )
        )
        listed = self.api.ids(date=DAY, tenant=tenant, from_hour=22)
        assert sorted(listed) == sorted(each["id"] for each in own if time_of(each).hour >= 22)
        incidents = self.api.read("/memory/incidents", date=DAY, tenant=tenant)["incidents"]
        expected = Counter(each["incident"] for each in own if "incident" in each)
        assert {each["incident"]: each["count"] for each in incidents} == expected

    def erase(self, tenant, agent_id, user_id=None):
        erasure = Erasure(tenant=tenant, agent_id=agent_id, user_id=user_id, at=time.time())
        self.system.operate(lambda deployment: deployment.catalog.put(erasure))
        operate(self.system.settings, lambda deployment: erase_analytics(deployment, erasure))
        self.outputs = [
            each
            for each in self.outputs
            if not erasure.covers(each["tenant"], each["agent_id"], each.get("user_id"))
        ]

    def empty(self):
        operate(self.system.settings, discard_analytics)


async def _database_of(deployment):
    return open_database(deployment.settings, deployment.layout.log_id)


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def analytics(request, kafka_address, redis_url, postgres, tmp_path_factory):
    database = new_database(postgres) if request.param == "postgresql" else None
    settings = new_settings(kafka_address, redis_url, database=database)
    with System(settings, tmp_path_factory.mktemp("recovery")) as system:
        running = Analytics(system)
        with closing(running.database):
            yield running


def test_replicas_that_race_and_are_killed_count_each_episode_once(analytics, tenant):
    second = analytics.system.start("api")
    for _ in range(4):
        analytics.send(700, tenant, incident="i", session_id="s")
    second.kill()
    analytics.assert_right(tenant)


def test_no_partial_count_is_given_while_the_database_fills(analytics, tenant):
    analytics.send(6_000, tenant)
    analytics.assert_right(tenant)
    analytics.empty()
    answers = []

    def is_answered():
        answers.append(analytics.api.get("/memory/surprises", params={"date": DAY, "tenant": tenant}))
        return answers[-1].status_code == 200

    eventually(is_answered)
    assert answers[-1].json()["total_episodes"] == 6_000
    assert all(each.status_code == 503 and "the database" in each.text for each in answers[:-1])


def test_a_database_that_is_restored_from_a_backup_is_caught_up_and_erased_again(analytics, tenant):
    analytics.send(30, tenant, user_id="alice", content="Her secret")
    analytics.assert_right(tenant)
    with restored_afterwards(analytics.database):
        analytics.erase(tenant, None, "alice")
        analytics.send(50, tenant)
        analytics.assert_right(tenant)
    assert (
        "Her secret" not in analytics.api.get("/memory/episodes", params={"date": DAY, "tenant": tenant}).text
    )
    analytics.assert_right(tenant)
    assert not holds(analytics.database, "Her secret")


def test_a_memory_is_forgotten_though_kafka_has_dropped_its_tombstone(analytics, tenant):
    system, path = analytics.system, "/users/u/memories"
    names = {"tenant": tenant, "agent_id": "a", "user_id": "u"}
    producer = Producer({"bootstrap.servers": system.settings.kafka})
    for id, day in (("forgotten", "2025-03-09"), ("kept", "2025-03-09"), ("said-again", "2025-03-11")):
        memory = names | {"id": id, "text": id, "episode_id": "e", "worth": 1}
        memory["created_at"] = f"{day}T00:00:00Z"
        producer.produce(system.topics.memories, json.dumps(memory), json.dumps([*names.values(), id]), 0)
    producer.flush()
    eventually(lambda: len(analytics.api.read(path, tenant=tenant)["memories"]) == 3)
    analytics.send(1, tenant, agent_id="a", user_id="u", forgets=["forgotten", "said-again"])
    analytics.api.wait_for(analytics.outputs, date=DAY, tenant=tenant)
    left = analytics.api.read(path, tenant=tenant, history=True)["memories"]
    assert sorted(each["id"] for each in left) == ["kept", "said-again"]


def test_erased_people_agents_and_tenants_are_gone_for_good_and_the_rest_stays(analytics, tenant):
    secret = {"surprise": 1.0, "content": "A secret", "reason": "A secret", "incident_title": "A secret"}
    analytics.send(200, tenant, user_id="bob", incident="shared", incident_title="It broke")
    analytics.send(20, f"{tenant}2", user_id="alice", agent_id="loud")
    analytics.send(20, f"{tenant}3", **secret)
    analytics.send(200, tenant, **secret, agent_id="loud", incident="own")
    analytics.send(200, tenant, **secret, user_id="alice", incident="shared", session_id=1)
    hers = analytics.outputs[-1]
    analytics.system.send([make_tick(hers, content="A secret")], topic=analytics.system.topics.ticks)
    level = f"/agents/{hers['agent_id']}/novelty"
    analytics.assert_right(tenant)
    eventually(lambda: analytics.api.read(level, tenant=tenant)["recent_ticks"])
    assert holds(analytics.database, "A secret")

    for names in ((tenant, None, "alice"), (tenant, "loud"), (f"{tenant}3", None)):
        analytics.erase(*names)
    for is_filled_again in (False, True):
        if is_filled_again:
            analytics.empty()
            analytics.assert_right(tenant)
        assert not holds(analytics.database, "A secret")
        for each in (tenant, f"{tenant}2", f"{tenant}3"):
            analytics.assert_right(each)
        read = analytics.api.read
        assert read(level, tenant=tenant)["recent_ticks"] == 0
        assert read("/memory/episodes", tenant=tenant, q="secret")["episodes"] == []
        assert read("/memory/sessions", tenant=tenant, date=DAY)["sessions"] == []
        assert "loud" not in str(read("/agents", date=DAY, tenant=tenant))
        assert f"{tenant}3" not in read("/tenants")["tenants"]
        assert (
            analytics.api.get(f"/memory/episodes/{hers['id']}", params={"tenant": tenant}).status_code == 404
        )

    analytics.send(5, tenant, agent_id="loud")  # It may come back with new episodes.
    analytics.assert_right(tenant)


def test_without_a_worker_an_episode_is_accepted_for_later(analytics):
    response = analytics.api.post("/memory/action", json={"content": "Anybody there?"})
    assert response.status_code == 202
    (published,) = analytics.system.read(analytics.system.topics.episodes, 1)
    assert published == {"id": response.json()["id"], "content": "Anybody there?"}


def test_a_recreated_scored_topic_is_counted_from_its_start(analytics, tenant):
    analytics.send(50, tenant)
    analytics.assert_right(tenant)
    analytics.api.process.kill()
    admin, scored = (
        AdminClient({"bootstrap.servers": analytics.system.settings.kafka}),
        analytics.system.topics.scored,
    )
    admin.delete_topics([scored])[scored].result()
    eventually(lambda: scored not in admin.list_topics().topics)
    analytics.api = Api(analytics.system.start("api"))
    analytics.outputs = []
    analytics.send(20, tenant)
    analytics.assert_right(tenant)


def test_another_deployment_does_not_touch_the_database(analytics, system):
    where = analytics.system.settings.database or str(analytics.database.path)
    other = system.start("api", wait=False, database=where)
    assert other.wait(60) == 1
    assert "was filled from other topics" in other.log_tail()
