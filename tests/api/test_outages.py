"""The api while a server is away."""

from stream.local.ports import free_port
from stream.local.redis import LocalRedis
from tests.api.harness import Api, make_scored
from tests.support.system import eventually


def test_it_says_that_redis_is_away_and_counts_the_backlog_afterwards(system, tmp_path):
    with LocalRedis(tmp_path / "redis", free_port()) as server:
        api = Api(system.start("api", redis=server.url))
        server.kill()
        made = make_scored(200, "2025-03-10")
        system.send(made, topic=system.topics.scored)
        refused = api.get("/memory/surprises")
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "2")
        assert "Redis" in refused.json()["detail"]
        eventually(lambda: "Redis" in api.get("/readyz").text)
        server.start()
        eventually(lambda: api.get("/readyz").status_code == 200)
        api.wait_for(made, date="2025-03-10")


def test_it_serves_its_probes_while_it_waits_for_kafka(system):
    process = system.start("api", wait=False, kafka=f"127.0.0.1:{free_port()}")
    api = Api(process)
    assert api.get("/healthz").status_code == 200
    eventually(lambda: "Kafka" in api.get("/readyz").text)
    assert api.post("/memory/action", json={"content": "Hello"}).status_code == 503
    process.stop()
    assert process.exit_code == 0
