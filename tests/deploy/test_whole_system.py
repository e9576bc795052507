"""Every service at once: episodes in over HTTP, and out through the api, Kafka and a real Prometheus."""

import base64
import json
import math
import re
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import httpx
import numpy as np
import pytest
import yaml
from aiokafka.codec import snappy_decode

from deploy.grafana import dashboard
from stream import load_baselines
from stream.local.process import ChildProcess
from stream.local.servers import free_port
from stream.local.stack import SERVICES, wait_until_ready
from tests.api.harness import PARTS, Api, assert_close, expected_day, new_settings
from tests.consolidation.reference import assert_same, expected_boosts, standing
from tests.scoring.people import MARKERS, conversation, interleaved, markers_in
from tests.scoring.plain import WEIGHTS, PlainScorer
from tests.stored.recording import dump_kafka, dump_redis, unspelled
from tests.support.episodes import START, make_episodes, write_lines
from tests.support.system import ROOT, System, eventually, probe

PROMETHEUS = ROOT / "deploy/prometheus"
DAY = "2026-01-01"


def typed(episodes):
    return [each | {"type": each["content"].split()[0]} for each in episodes]


@pytest.fixture(scope="module")
def whole(kafka_address, redis_url, tmp_path_factory):
    settings = new_settings(kafka_address, redis_url, api_wait_seconds=20, consolidation_interval_seconds=0.5)
    with System(settings, tmp_path_factory.mktemp("whole")) as system:
        past = write_lines(system.folder / "past.jsonl", typed(make_episodes(400, start=START - 86_400)))
        system.run("train", past, "-o", "baseline", "--publish")
        system.by_name = {name: system.start(name, wait=False) for name in SERVICES}
        for process in system.processes:
            wait_until_ready(process)
        yield system


def by_the_formulas(episodes, baseline, replies):
    """Only `surprise` and its reason, which no formula fixes, are taken from the replies."""
    plain = PlainScorer(baseline)
    for episode in episodes:
        vector = np.frombuffer(base64.b64decode(episode["embedding"]), "<f4").tolist()
        parts, reply = plain.parts(episode | {"embedding": vector}), replies[episode["id"]]
        yield episode | {
            "tenant": "default",
            "created_at": datetime.fromtimestamp(episode["created_at"], UTC).isoformat(),
            "valence": episode["somatic_7d"]["valence"],
            "novelty_score": sum(WEIGHTS[name] * value for name, value in parts.items()),
            "novelty_breakdown": {PARTS[name]: float(value) for name, value in parts.items()},
            "primary_source": max(parts, key=parts.get),
            "surprise": reply["surprise"],
            "reason": reply["reason"],
        }


def test_posted_episodes_come_back_as_an_independent_calculation_says(whole):
    api = Api(whole.by_name["api"])
    episodes = typed(make_episodes(150, agents=3, seed=1, step=500, prefix="posted-"))

    def post_in_order(agent):
        return [
            api.post("/memory/action", json=each).json() for each in episodes if each["agent_id"] == agent
        ]

    with ThreadPoolExecutor() as pool:
        posted = pool.map(post_in_order, {each["agent_id"] for each in episodes})
        replies = {reply["id"]: reply for own in posted for reply in own}
    (baseline,) = load_baselines(whole.folder / "baseline")
    assert {each["baseline_version"] for each in replies.values()} == {baseline.version}
    calculated = list(by_the_formulas(episodes, baseline, replies))

    for query in (
        {},
        {"min_novelty": 0.4},
        {"min_novelty": 0.3, "tz": "Asia/Kolkata", "agent_id": "agent-1"},
    ):
        expected = expected_day(calculated, DAY, **query)
        assert expected["top_surprises"]
        assert_close(api.day(date=DAY, **query), expected, query, tolerance=1e-5)

    boosts = expected_boosts(
        [each | {"novelty_score": round(each["novelty_score"], 6)} for each in calculated]
    )
    assert len(boosts) > 30

    def consolidated():
        records = standing(whole.read(whole.topics.consolidated, 0))
        try:
            assert_same({key: each for key, each in records.items() if key[2] in replies}, boosts)
        except AssertionError:
            return False  # The day was consolidated while it was being posted, and will be again.
        return True

    eventually(consolidated)


@pytest.fixture
def prometheus(program, whole):
    """With the shipped configuration, but these processes in place of Compose's DNS names."""
    binary, address = program("prometheus"), f"127.0.0.1:{free_port()}"
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    job["static_configs"] = [
        {"targets": [f"127.0.0.1:{metrics_port(whole.by_name[name])}"], "labels": {"__meta_dns_name": name}}
        for name in job.pop("dns_sd_configs")[0]["names"]
    ]
    (file := whole.folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    flags = (
        f"--config.file={file}",
        f"--storage.tsdb.path={whole.folder}/tsdb",
        f"--web.listen-address={address}",
    )
    with (
        ChildProcess("Prometheus", [binary, *flags], whole.folder / "prometheus.log") as process,
        httpx.Client(base_url=f"http://{address}/api/v1", trust_env=False, timeout=30) as client,
    ):
        process.wait_for_log("Server is ready to receive web requests", 60)
        yield client


def metrics_port(service):
    return re.findall(r'"metrics_port": (\d+)', service.log_path.read_text())[-1]


def numbers(prometheus, query):
    """A misspelt metric gives no series, and a ratio of nothing gives NaN."""
    query = query.replace("$__rate_interval", "5m").replace("$__range", "1h")
    found = prometheus.get("/query", params={"query": query}).raise_for_status().json()["data"]["result"]
    return [value for each in found if math.isfinite(value := float(each["value"][1]))]


def test_a_real_prometheus_has_data_for_every_panel_and_alert(whole, prometheus):
    api = Api(whole.by_name["api"])
    api.day()
    eventually(lambda: numbers(prometheus, "sum(surprise_ready)") == [len(SERVICES)])
    eventually(lambda: numbers(prometheus, 'surprise_http_requests_total{route="/memory/surprises"}'))
    whole.send(make_episodes(50, tenant="watched"))
    eventually(lambda: api.day(date=DAY, tenant="watched")["total_episodes"] == 50)

    panels = json.loads(dashboard.FILE.read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", [])]
    queries += re.findall(r"surprise_\w+", (PROMETHEUS / "alerts.yml").read_text())
    assert len(queries) > 40
    for query in queries:
        eventually(lambda query=query: numbers(prometheus, query) or print(query), 30)
    (group,) = prometheus.get("/rules").json()["data"]["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert numbers(prometheus, 'ALERTS{alertstate="firing"}') == []

    series = prometheus.get("/series", params={"match[]": '{component!=""}'}).text
    assert "agent-" not in series
    assert "watched" not in series


def test_the_documented_metrics_exist(whole):
    table = (ROOT / "docs/monitoring.md").read_text().partition("## Metrics")[2]
    cells = [line.split("|")[2] for line in table.splitlines() if line.startswith("|")]
    names = re.findall(r"`(\w+)`", "".join(cells))
    served = "".join(probe(process, "/metrics").text for process in whole.processes)
    assert len(names) > 30
    assert [name for name in names if f"# TYPE surprise_{name} " not in served] == []


def everything_stored(system):
    """Give each topic's records, as compaction would leave them, and all that Redis holds."""

    def texts(value):
        if isinstance(value, list):
            return [text for each in value for text in texts(each)]
        return [unspelled(value) if isinstance(value, dict) else value]

    stored = {"redis": [[each["key"], texts(each["value"])] for each in dump_redis(system.settings)]}
    for name, records in dump_kafka(system.settings)[0].items():
        pairs = [(unspelled(each["key"]), unspelled(each["value"])) for each in records]
        if getattr(system.topics, name) in system.topics.compacted:
            pairs = [(key, value) for key, value in dict(pairs).items() if value]
        if name == "state":
            pairs = [(key, snappy_decode(value)) for key, value in pairs if key != b"snapshot"]
        stored[name] = pairs
    return stored


def test_a_secret_stays_in_the_input_and_an_erased_persons_words_only_in_topics_that_expire(whole):
    secret = "tr0ub4dor-7731"
    episodes = interleaved([conversation(name, 0) for name in MARKERS], 0)
    episodes.append(episodes[-1] | {"id": "last", "role": "user", "content": f"My password is {secret}"})
    whole.send([each | {"tenant": "people"} for each in episodes], partition=0)
    eventually(lambda: any(each["id"] == "last" for each in whole.read(whole.topics.scored, 0)))
    whole.run("baseline", "refresh", "--tenant", "people")
    stored = everything_stored(whole)
    assert [name for name in stored if secret in str(stored[name])] == ["episodes"]
    assert {"redis", "memories"} <= {name for name in stored if "ann" in markers_in(stored[name])}

    whole.run("erase", "--tenant", "people", "--user-id", "ann")
    stored = everything_stored(whole)
    left = {name for name in stored if "ann" in markers_in(stored[name])}
    assert "redis" not in left
    assert not {getattr(whole.topics, name) for name in left} & set(whole.topics.compacted)
    assert markers_in(stored["redis"]) == markers_in(stored["memories"]) == {"bob", "eve"}
