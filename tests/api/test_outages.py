"""The api while a server is away."""

import asyncio
import json
from contextlib import closing

from stream.analytics import sink_runner
from stream.analytics.sink import AnalyticsSink, open_database
from stream.analytics.tables import Scope
from stream.analytics.totals import slot_counts
from stream.local.servers import free_port
from stream.runtime.kafka.producer import publish
from stream.runtime.service import Service, alongside
from tests.api.harness import Api, make_scored
from tests.support.databases import full_disk
from tests.support.postgres import LocalPostgres
from tests.support.system import eventually


def test_it_says_that_the_database_is_away_or_full_and_counts_the_backlog_afterwards(system, tmp_path):
    def assert_refuses(problem):
        eventually(lambda: problem in api.get("/readyz").text)
        refused = api.get("/memory/surprises")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert refused.json()["detail"].startswith("the database ")

    made = make_scored(400, "2025-03-10")
    with LocalPostgres(tmp_path / "postgres", free_port()) as server:
        api = Api(system.start("api", database=server.url()))
        server.stop()
        system.send(made[:200], topic=system.topics.scored)
        assert_refuses("refused")
        server.start()
        api.wait_for(made[:200], date="2025-03-10")
        with full_disk(server.url()):
            system.send(made[200:], topic=system.topics.scored)
            assert_refuses("No space left")
        api.wait_for(made, date="2025-03-10")
        api.assert_agrees(made, date="2025-03-10")
        assert api.get("/readyz").status_code == 200


async def test_a_write_that_hangs_is_not_taken_for_a_whole_count(deployment, monkeypatch):
    monkeypatch.setattr(sink_runner, "_BEHIND_SECONDS", 3)
    with closing(open_database(deployment.settings, deployment.layout.log_id)) as database:
        service = Service("api", deployment.settings)
        runner = sink_runner.SinkRunner(service, deployment, AnalyticsSink(deployment, database))
        async with asyncio.timeout(60), alongside(runner.run()):
            while await runner.why_partial():
                pass
            with database.writing():
                (scored,) = make_scored(1, "2025-03-10")
                await publish(
                    deployment.settings, deployment.topics.scored, [(None, json.dumps(scored).encode())]
                )
                await asyncio.sleep(3)
                assert "behind Kafka" in await runner.why_partial()
            while await runner.why_partial():
                pass
            assert await database.read(slot_counts, Scope("default"))


def test_it_serves_its_probes_while_it_waits_for_kafka(system):
    process = system.start("api", wait=False, kafka=f"127.0.0.1:{free_port()}")
    api = Api(process)
    assert api.get("/healthz").status_code == 200
    eventually(lambda: "Kafka" in api.get("/readyz").text)
    assert api.post("/memory/action", json={"content": "Hello"}).status_code == 503
    process.stop()
    assert process.exit_code == 0
