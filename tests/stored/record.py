"""Record a small synthetic run of all five services: `python -m tests.stored.record v5`."""

import json
import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from stream.local.servers import LocalKafka, LocalRedis, free_port
from tests.ingest.spans import TOOL, Recorder
from tests.lessons.fake_llm import FakeLlm
from tests.schemas.generating import PUBLIC, path_of
from tests.stored.recording import dump_kafka, dump_redis, save_lines
from tests.stored.scenario import (
    DAY,
    ERASED,
    FOLDER,
    begin_unfinished_work,
    consolidate,
    send_astray,
    settings_for,
    start_all,
)
from tests.support.episodes import START, make_episodes, write_lines
from tests.support.system import System, changed, eventually, metric

AGENTS = ["agent-0", "agent-1", ERASED, "agent-3"]
FAILED = {"success": False, "error_message": "The quota ran out"}


def episodes(count, **options):
    made = make_episodes(count, **{"agents": len(AGENTS), "dimension": 8, "step": 120} | options)
    return [each | {"type": each["content"].split()[0]} for each in made]


def play(system, api):
    """Gives the default tenant's episodes."""
    topics, sent = system.topics, episodes(64, seed=1)
    for agent in AGENTS:
        next(each for each in sent if each["agent_id"] == agent)["trace"] = FAILED
    late = sent[20:26]
    send_astray(system, [each for each in sent if each not in late])
    system.read(topics.scored, len(sent) - len(late))
    consolidate(system)
    send_astray(system, late)
    system.read(topics.scored, len(sent))
    consolidate(system)

    system.send([b'{"content": "cut', *episodes(1, tenant="lab", dimension=4, prefix="resent-")])
    system.read(topics.rejected, 2)
    system.run("baseline", "switch", "--tenant", "lab", "--dimension", 4)
    system.run("rejected", "resend", "--cause", "wrong_model")
    system.send([Recorder().add(TOOL).request().SerializeToString()], topic=topics.otlp)
    begin_unfinished_work(system)
    system.read(topics.scored, len(sent) + 6)

    for each in sent[:8]:
        label = {"id": each["id"], "tenant": "default", "agent_id": each["agent_id"]}
        api.post("/memory/feedback", json=label | {"surprising": "trace" in each}).raise_for_status()
    system.read(topics.verdicts, 1)
    eventually(lambda: all(api.read(f"/agents/{agent}/lessons")["lessons"] for agent in AGENTS))
    incident = eventually(lambda: api.read("/memory/incidents", date=DAY)["incidents"])[0]["incident"]
    api.put(f"/memory/incidents/{incident}", json={"state": "ignored"}).raise_for_status()
    system.run("baseline", "refresh", "--tenant", "default")
    system.run("erase", "--agent-id", ERASED, "--yes")
    return [*(each for each in sent if each not in late), *late]


def answers(api):
    paths = [f"/memory/surprises?date={DAY}{query}" for query in ("", "&min_novelty=0.3", "&tenant=lab")]
    paths += [f"/memory/surprises?date={DAY}&agent_id={agent}&min_novelty=0.3" for agent in AGENTS]
    paths += [f"/agents/{agent}/{part}" for agent in AGENTS for part in ("novelty", "lessons")]
    paths += [f"/agents?date={DAY}", f"/memory/incidents?date={DAY}"]
    paths += ["/users/u-7/memories?tenant=chat&agent_id=planner"]
    replies = {path: api.get(path) for path in paths}
    return {path: {"status": reply.status_code, "body": reply.json()} for path, reply in replies.items()}


def record(system, folder):
    past = [each for name in ("default", "lab") for each in episodes(60, tenant=name, start=START - 86_400)]
    system.run("train", write_lines(system.folder / "past.jsonl", past), "--publish")
    services, api = start_all(system)
    sent = play(system, api)
    eventually(lambda: metric(services["reflector"], "surprise_reflector_lag_offsets") == 0)
    consolidate(system)
    answered = answers(api)
    for process in services.values():
        process.stop()
    system.run("baseline", "export", "--tenant", "default", "-o", folder / "baseline")
    records, ends = dump_kafka(system.settings)
    assert all(records.values()), f"nothing in {[name for name in records if not records[name]]}"
    for name, each in records.items():
        save_lines(folder / "topics" / f"{name}.jsonl", each)
    save_lines(folder / "redis.jsonl", dump_redis(system.settings))
    with (
        closing(sqlite3.connect(system.folder / "database.sqlite")) as database,
        closing(sqlite3.connect(folder / "database.sqlite")) as copy,
    ):
        database.backup(copy)
    run = {"ends": ends, "answers": answered, "sent": sent, "next": go_on(system)}
    (folder / "run.json").write_text(json.dumps(run, indent=1) + "\n")
    for name in PUBLIC:
        shutil.copy(path_of(name), folder / "schemas")


def go_on(system):
    """The episodes that come after the recording, each with the novelty_score that this release gives it."""
    made = episodes(24, seed=2, start=START + 64 * 120, prefix="next-")
    following = [each for each in made if each["agent_id"] != ERASED]
    count = len(system.read(system.topics.scored, 0))
    system.start("worker")
    send_astray(system, following)
    scored = {each["id"]: each for each in system.read(system.topics.scored, count + len(following))}
    return [{"episode": each, "novelty_score": scored[each["id"]]["novelty_score"]} for each in following]


def main():
    if len(sys.argv) != 2 or (target := FOLDER / sys.argv[1]).exists() or not target.match("v[0-9]*"):
        sys.exit("Name a new recording, such as v5. One that is released is never made again.")
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name in ("kafka", "redis", "new/topics", "new/schemas"):
            (scratch / name).mkdir(parents=True)
        with (
            LocalKafka(scratch / "kafka", free_port()) as kafka,
            LocalRedis(scratch / "redis", free_port()) as redis,
            FakeLlm() as llm,
        ):
            settings = settings_for(target, kafka.address, redis.url, llm)
            settings = changed(settings, database=str(scratch / "database.sqlite"), snapshot_episodes=20)
            with System(settings, scratch) as system:
                record(system, scratch / "new")
        shutil.move(scratch / "new", target)


if __name__ == "__main__":
    main()
