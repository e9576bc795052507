"""Real producers, a real broker and a real worker."""

import json
import random
import subprocess
import sys

import httpx
import pytest
from aiokafka import AIOKafkaProducer

from stream.local.servers import free_port
from tests.ingest.expected import INPUTS
from tests.ingest.recipes import recipes, run_recipe
from tests.ingest.spans import TOOL, Recorder, otlp_json
from tests.support.episodes import make_episodes, read_lines, write_lines
from tests.support.system import ROOT, eventually, metric

RECIPES = recipes("producers.md")


def outputs(system, topic, count, **fields):
    def found():
        matching = [each for each in system.read(topic, 0) if fields.items() <= each.items()]
        return matching if len(matching) >= count else None

    return eventually(found)


def scores(scored):
    parts = {each["id"]: [each["surprise"], *each["novelty_breakdown"].values()] for each in scored}
    return [number for _, numbers in sorted(parts.items()) for number in numbers]


@pytest.fixture(scope="module")
def api_port(running):
    running.start("api", api_port=(port := free_port()))
    return port


@pytest.mark.parametrize("heading", RECIPES)
def test_a_recipe_gets_its_failure_back_as_a_deep_tick(running, heading, request, program):
    language, code = RECIPES[heading]
    if heading == "kcat":
        program("kcat")
    if ":8000/" in code:
        code = code.replace(":8000/", f":{request.getfixturevalue('api_port')}/")
    agent = heading.replace(" ", "-")
    run_recipe((language, code.replace("coder", agent)), running.folder, running.settings)
    [tick] = outputs(running, running.topics.ticks, 1, agent_id=agent, success=False)
    assert tick["reflection_depth"] == "deep"
    assert "deploy" in tick["content"]


async def test_every_client_and_codec_gives_the_scores_of_the_offline_engine(running, program):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    tenants = ["aiokafka", "kcat", "prefixed", *codecs]
    history = [each for tenant in tenants for each in make_episodes(210, tenant=tenant, prefix="old")]
    running.run("train", write_lines(running.folder / "history.jsonl", history), "-o", "b.bin", "--publish")
    fresh = {tenant: make_episodes(60, seed=1, tenant=tenant) for tenant in tenants}
    lines = {tenant: [json.dumps(each).encode() for each in fresh[tenant]] for tenant in tenants}
    offline = running.run("score", "-", "--baseline", "b.bin", stdin=b"\n".join(lines["kcat"]).decode())

    kafka, topic = running.settings.kafka, running.topics.episodes
    async with AIOKafkaProducer(bootstrap_servers=kafka) as producer:
        for episode, line in zip(fresh["aiokafka"], lines["aiokafka"], strict=True):
            await producer.send(topic, line, episode["agent_id"].encode())
    for codec in codecs:
        running.send(fresh[codec], partitioner="consistent_random", **{"compression.type": codec})
    running.send([b"\0\0\0\0\x2a" + line for line in lines["prefixed"]], partition=1)
    subprocess.run(
        [program("kcat"), "-P", "-b", kafka, "-t", topic, "-p", "0"],
        input=b"\n".join(lines["kcat"]),
        check=True,
    )

    expected = scores(read_lines(offline.stdout))
    assert len(set(expected)) > 100
    for tenant in tenants:
        assert scores(outputs(running, running.topics.scored, 60, tenant=tenant)) == pytest.approx(
            expected, abs=1e-4
        )


def test_spans_on_the_collectors_topic_count_once(running):
    recorder = Recorder().add(TOOL | {"error.type": "timeout"}).add({"http.request.method": "GET"})
    first = recorder.request().SerializeToString()
    retried_with_more = json.dumps(otlp_json(recorder.add(TOOL).request())).encode()
    running.send([first, b"junk", retried_with_more], topic=running.topics.otlp, partition=0)
    ticks = outputs(running, running.topics.ticks, 2, agent_id="shop")
    assert [tick["reflection_depth"] for tick in ticks] == ["deep", "none"]
    assert outputs(running, running.topics.rejected, 1, cause="invalid_otlp")[0]["offset"] == 1
    eventually(lambda: metric(running.processes[0], "surprise_passed_over_total", reason="other_span") == 2)


def test_a_transcript_on_the_topic_is_scored_in_order(running):
    messages = [{"role": "user", "content": f"Step {number}"} for number in range(5)]
    for partition in range(3):
        running.send([{"agent_id": "talker", "messages": messages}], partition=partition)
        scored = outputs(running, running.topics.scored, 5 * (partition + 1), agent_id="talker")
    assert [each["content"] for each in scored] == [message["content"] for message in messages] * 3


@pytest.mark.parametrize("way", ["file", "http", "http by line", "kafka", "kafka by line"])
def test_the_public_inputs_give_the_same_by_every_way(running, api_port, shared_data, way):
    lines = {}
    for name in INPUTS:
        given = read_lines((shared_data.parent / "inputs" / name).read_text())
        lines[name] = [json.dumps(line | {"tenant": way, "agent_id": name}).encode() for line in given]
    records = [line for log in lines.values() for line in (log if "line" in way else [b"\n".join(log)])]
    if way == "file":
        sent = running.run("send", "-", stdin=b"\n".join(records).decode())
        assert "See them at http://127.0.0.1:8000/?tenant=file&date=" in sent.stderr
    elif way.startswith("kafka"):
        running.send(records, partition=0)
    else:
        with httpx.Client(trust_env=False, timeout=60) as client:
            for record in records:
                client.post(f"http://127.0.0.1:{api_port}/memory/action", content=record).raise_for_status()
    ticks = outputs(running, running.topics.ticks, 33, tenant=way)
    scored = outputs(running, running.topics.scored, 33, tenant=way)
    for name, expected in INPUTS.items():
        failed = {tick["id"] for tick in ticks if tick["agent_id"] == name and tick["success"] is False}
        own = [each for each in scored if each["agent_id"] == name]
        said = [each["content"] for each in own if each["role"] == "user"]
        assert (said, [each["context"] for each in own if each["id"] in failed]) == expected


def test_send_names_bad_rows_and_publishes_the_rest(running):
    table = "Bot;Text;somatic_7d.valence\nsheet;One;0,5\nsheet;Two;7\nsheet;Three;\n"
    (running.folder / "log.csv").write_text(table)
    result = running.run("send", "log.csv", "--map", "agent_id=bot", "--map", "content=text", check=False)
    assert result.returncode == 1
    assert "log.csv:3: somatic_7d.valence" in result.stderr
    scored = outputs(running, running.topics.scored, 2, agent_id="sheet")
    assert [each["content"] for each in scored] == ["One", "Three"]


def test_send_does_not_hold_back_what_a_slow_pipe_gave(running):
    command = [sys.executable, "-m", "stream", "send", "-"]
    environment = running.settings.as_environment()
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment, cwd=ROOT) as sender:
        sender.stdin.write(b'{"agent_id": "piped", "trace": {}}\n')
        sender.stdin.flush()
        assert outputs(running, running.topics.scored, 1, agent_id="piped")
    assert sender.returncode == 0


def test_backfill_trains_first_goes_by_time_and_reflects_on_nothing(running, api_port):
    old = make_episodes(400, tenant="old", step=600)
    write_lines(running.folder / "history.jsonl", random.Random(0).sample(old, len(old)))
    result = run_recipe(recipes("files.md")["Backfill"], running.folder, running.settings)
    assert "Trained a baseline for 'old' from 400 episodes" in result.stderr

    scored = outputs(running, running.topics.scored, 400, tenant="old")
    assert not any(each["provisional"] for each in scored)
    assert any(each["key_moment"] for each in scored)
    assert {each["created_at"][:10] for each in scored} == {"2026-01-01", "2026-01-02", "2026-01-03"}
    times = [each["created_at"] for each in scored if each["agent_id"] == "agent-0"]
    assert times == sorted(times)
    ticks = outputs(running, running.topics.ticks, 400, tenant="old")
    assert {tick["reflection_depth"] for tick in ticks} == {"none"}
    assert {tick["capped"] for tick in ticks if tick["success"] is False} == {"backfill"}
    day = f"http://127.0.0.1:{api_port}/memory/surprises?tenant=old&date=2026-01-02"
    eventually(lambda: httpx.get(day, trust_env=False).json().get("total_episodes") == 144)

    more = write_lines(running.folder / "more.jsonl", make_episodes(500, tenant="old", prefix="more"))
    running.run("send", "--backfill", more)
    assert (
        len({each["baseline_version"] for each in outputs(running, running.topics.scored, 900, tenant="old")})
        == 1
    )
