"""The analytics that a release kept in Redis move to the database, also where Kafka has lost the episodes."""

import json
from contextlib import closing

import pytest

from stream.analytics.from_redis import RedisAnalytics
from stream.analytics.sink import erase_analytics, open_database
from stream.errors import SurpriseError
from stream.schema.internal import Erasure
from tests.api.harness import Api
from tests.stored.recording import open_redis, restore_kafka, restore_redis, values
from tests.stored.scenario import DAY, ERASED, FOLDER, Recording, assert_as_recorded
from tests.support.databases import holds, new_database
from tests.support.system import System, changed


def restored(recording, settings):
    """Under these settings' own names, so that the other tests' copy of the recording is left alone."""
    renamed = json.dumps(recording.redis).replace(f"stored-{recording.folder.name}", settings.topic)
    names = "episodes", "scored", "ticks", "catalog"
    restore_kafka(
        settings,
        *({name: each[name] for name in names} for each in (recording.records, recording.run["ends"])),
    )
    restore_redis(settings, [each for each in json.loads(renamed) if "{analytics}" in each["key"]])


async def database_of(deployment):
    return open_database(deployment.settings, deployment.layout.log_id)


@pytest.mark.parametrize(("version", "kind"), [("v2", "sqlite"), ("v3", "sqlite"), ("v3", "postgresql")])
def test_routes_answer_as_they_did_after_retention_has_passed(version, kind, settings, postgres, tmp_path):
    recording = Recording(FOLDER / version)
    database = new_database(postgres) if kind == "postgresql" else None
    settings = changed(settings, partitions=2, analytics_days=3650, database=database)
    restored(recording, settings)
    with System(settings, tmp_path) as system:
        for topic in (system.topics.scored, system.topics.ticks):
            system.truncate(topic)
        api = Api(system.start("api"))
        for path, then in recording.run["answers"].items():
            if "lessons" not in path:
                assert_as_recorded(api.get(path), then, path)
        with open_redis(settings) as client:
            assert client.keys(f"{settings.deployment_name}:{{analytics}}*") == []

        scored = [each for each in values(recording.records["scored"]) if each["tenant"] == "default"]
        met = [each for each in scored if each.get("incident") and each["agent_id"] != ERASED]
        incidents = api.read("/memory/incidents", date=DAY)["incidents"]
        assert sum(each["count"] for each in incidents) == len(met)
        assert {each["title"] for each in incidents} == {each["incident_title"] for each in met}
        assert bool(met) == (version == "v3")

        theirs = [each for each in scored if each["agent_id"] == "agent-0"]
        total = api.day(date=DAY)["total_episodes"]
        with closing(system.operate(database_of)) as opened:
            assert holds(opened, '"tenant":"default","agent_id":"agent-0"')
            erasure = Erasure(tenant="default", agent_id="agent-0", at=4e9)
            system.operate(lambda deployment: deployment.catalog.put(erasure))
            system.operate(lambda deployment: erase_analytics(deployment, erasure))
            assert not holds(opened, '"tenant":"default","agent_id":"agent-0"')
        assert api.day(date=DAY)["total_episodes"] == total - len(theirs)


async def test_a_newer_format_in_redis_is_refused(settings, deployment):
    await deployment.redis.set(f"{settings.deployment_name}:{{analytics}}:log:cursor", '{"version": 4}')
    with pytest.raises(SurpriseError, match="format 4; upgrade"):
        await RedisAnalytics(settings, deployment.redis, "log").cursor()
