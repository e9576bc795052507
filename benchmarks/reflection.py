"""What the lessons say, what gating saves, and what the reflector costs.

python -m benchmarks.reflection lessons $PUBLIC_DATA/transcripts $PUBLIC_DATA/tau_calls $PUBLIC_DATA/tau_runs
python -m benchmarks.reflection avoided $PUBLIC_DATA/tau_calls
python -m benchmarks.reflection cost
"""

import argparse
import json
import re
import tempfile
import time
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

import msgspec
import psutil

from benchmarks.speed.rig import Rig
from benchmarks.speed.workload import Workload
from stream import Scorer, Settings, Tick, train
from stream.lessons.lessons import AgentLessons
from stream.local.servers import LocalKafka, LocalRedis, free_port
from tests.support.system import metric, run_cli

EPISODES = 100_000


def lessons(folder):
    """The lessons that the reflector makes of a set without an LLM, as `score` reads the set."""
    ticks, agents = _ticks_of(folder), defaultdict(lambda: AgentLessons([], Settings()))
    for tick in ticks:
        agents[tick.agent_id].take(tick, 0)
    found = [entry.lesson for agent in agents.values() for entry in agent.entries.values()]
    errors = [
        (tool, f"{signal.evidence} {tick.content}")
        for tick in ticks
        for signal in tick.signals
        for tool in tick.tools_called
        if signal.type == "execution_error"
    ]
    specific = sum(any(_names(each.text, tool, error) for tool, error in errors) for each in found)
    alike = sum(_says_the_same(*pair) for pair in combinations(found, 2))
    fixes = sum("worked" in each.text for each in found)
    print(
        f"{folder.name}: {len(found)} lessons from {sum(tick.success is False for tick in ticks)} failures; "
        f"{specific} name a tool and its error, {fixes} say what worked, and {alike} pairs say the same"
    )
    for each in found:
        print(f"  {each.occurrences:3} x {each.text}")


def _ticks_of(folder):
    parts = [folder / name for name in ("train.jsonl", "test.jsonl") if (folder / name).exists()]
    with tempfile.TemporaryDirectory(prefix="surprise-bench-") as scratch:
        episodes, ticks = Path(scratch, "episodes.jsonl"), Path(scratch, "ticks.jsonl")
        episodes.write_bytes(b"".join(each.read_bytes() for each in parts or sorted(folder.glob("*.jsonl"))))
        run_cli("score", episodes, "--ticks", ticks).check_returncode()
        return msgspec.json.Decoder(Tick).decode_lines(ticks.read_bytes())


def _names(text, tool, error):
    """Whether the text has the tool's name, and three words in a row of an error that the tool gave."""
    words = text.replace('"', "").split()
    return tool in words and any(" ".join(words[at : at + 3]) in error for at in range(len(words) - 2))


def _says_the_same(one, other):
    """They do if they are of one incident, or of one tool with 75% of their errors' words in common."""
    ours, theirs = (set(re.findall(r"\w+", each.text.split('"')[1])) for each in (one, other))
    is_alike = one.tool == other.tool and len(ours & theirs) >= 0.75 * len(ours | theirs)
    return one.agent_id == other.agent_id and (is_alike or one.incident == other.incident is not None)


def avoided(folder):
    """Depths of the test episodes' ticks, with a baseline from the training episodes."""
    history, test = (
        [json.loads(line) for line in (folder / name).read_text().splitlines()]
        for name in ("train.jsonl", "test.jsonl")
    )
    failed = {each["id"] for each in test if each.get("trace", {}).get("success") is False}
    for name, changes in (("with traces", {}), ("text alone", {"trace": None})):
        scorer = Scorer(train(each | changes for each in history))
        ticks = scorer.score(each | changes for each in test).ticks
        depths = Counter(tick.reflection_depth for tick in ticks)
        caught = sum(tick.id in failed for tick in ticks if tick.reflection_depth != "none")
        print(
            f"{name}: {depths['none']} of {len(ticks)} avoided ({depths['none'] / len(ticks):.1%}), "
            f"{caught} of {len(failed)} failures reflected on, {dict(depths)}"
        )


def cost(rig):
    """CPU time of each service over the same backlog, one after the other, with no LLM."""
    with rig.system() as system:
        workload = Workload()
        system.publish(workload.baselines(system.settings))
        workload.publish(system.settings, EPISODES)
        _measure(system, "worker", ["surprise_episodes_total"])
        _measure(system, "reflector", ["surprise_reflections_avoided_total", "surprise_reflections_total"])


def _measure(system, name, counters):
    """From when the service is ready. What it had done by then counts as its start-up."""
    service, marks = system.start(name), []
    while not marks or sum(marks[-1][0]) < EPISODES:
        counts = [metric(service, counter) for counter in counters]
        marks.append((counts, sum(psutil.Process(service.pid).cpu_times()[:2])))
        time.sleep(0.5)  # Each scrape costs the service CPU too.
    service.stop()
    (before, began), (counts, ended) = marks[0], marks[-1]
    microseconds = (ended - began) / (EPISODES - sum(before)) * 1e6
    print(f"{name}: {microseconds:.0f} µs of CPU an episode;", dict(zip(counters, counts, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lessons").add_argument("folders", type=Path, nargs="+")
    commands.add_parser("avoided").add_argument("folder", type=Path)
    commands.add_parser("cost")
    arguments = parser.parse_args()
    if arguments.command == "lessons":
        for folder in arguments.folders:
            lessons(folder)
    elif arguments.command == "avoided":
        avoided(arguments.folder)
    else:
        with (
            tempfile.TemporaryDirectory(prefix="surprise-bench-") as scratch,
            LocalKafka(Path(scratch, "kafka"), free_port()) as kafka,
            LocalRedis(Path(scratch, "redis"), free_port()) as redis,
        ):
            cost(Rig(kafka, redis, Path(scratch)))
