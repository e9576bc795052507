"""Measure incidents on whole runs of real agents: `python -m benchmarks.runs [--top]`.

The rules for incidents were chosen on these runs. Those for odd results were chosen on half of them.
"""

import json
import os
import random
import sys
from pathlib import Path
from statistics import fmean

from sklearn.metrics import roc_auc_score
from xxhash import xxh32_intdigest

from benchmarks.public_sets import DATA
from stream import Scorer, train
from stream.calls.tool_calls import parse_tool_call
from stream.cli.overview import Overview
from stream.schema.outputs import KEY_MOMENT
from stream.terminal import print_table

RUNS = Path(os.environ.get("PUBLIC_RUNS") or DATA.parent / "runs")


def lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def is_held_out(session):
    return xxh32_intdigest(str(session).encode()) % 2 == 1


def is_odd(scored):
    return scored.signals["odd_result"] >= KEY_MOMENT


def share(holds, among):
    return f"{sum(map(holds, among))} of {len(among)} ({fmean(map(holds, among)):.1%})" if among else "none"


def run_figures(scored, failed):
    runs = {each.session_id for each in scored}
    troubled = {each.session_id for each in scored if each.incident}
    return {
        "runs": len(runs),
        "different incidents": len({(each.tenant, each.incident) for each in scored if each.incident}),
        "tool results that are odd": share(is_odd, [each for each in scored if each.role == "tool"]),
        "runs with an incident that failed": share(failed.get, list(troubled)),
        "failed runs that have an incident": share(
            troubled.__contains__, [run for run in runs if failed[run]]
        ),
    }


def measure_runs(name):
    folder = RUNS / name
    failed = {each["session_id"]: each["failed"] for each in lines(folder / "outcomes.jsonl")}
    for way, baselines in (("trained on history", train(lines(folder / "train.jsonl"))), ("learning", None)):
        found = Scorer(baselines).score(lines(folder / "test.jsonl"))
        print_table(["figure", "result"], run_figures(found.scored, failed).items(), f"{name}, {way}")
        if baselines and "--top" in sys.argv:
            overview = Overview()
            overview.add(found.scored, found.ticks)
            overview.show_incidents(20)
            overview.show_sessions(10)


def with_fault(result, rng):
    """Give a JSON result one fault: a number times 100 or negative, a null, or a key gone."""
    value, places = json.loads(result), []
    waiting = [value]
    while waiting:
        each = waiting.pop()
        inner = list(each.values()) if isinstance(each, dict) else each if isinstance(each, list) else []
        waiting += inner
        if isinstance(each, dict):
            places += [(each, key) for key, item in each.items() if type(item) in (int, float) and item > 0]
    if not places:
        return None
    holder, key = rng.choice(places)
    if (fault := rng.choice([100, -1, None, "gone"])) == "gone":
        del holder[key]
    else:
        holder[key] = fault and holder[key] * fault
    return json.dumps(value)


def flagged(scored):
    return f"{share(is_odd, scored)}; {fmean(each.key_moment for each in scored):.1%}"


def measure_odd_results(size=200):
    """Train on JSON results, and judge the held-out ones as they are and with a synthetic fault."""
    folder, rng = RUNS / "support_runs", random.Random(0)
    scored = Scorer([]).score(lines(folder / "train.jsonl") + lines(folder / "test.jsonl")).scored
    tested = {each["id"] for each in lines(folder / "test.jsonl") if is_held_out(each["id"])}
    history, sound, faulty = [], [], []
    for number, each in enumerate(scored):
        call = parse_tool_call(each.content)
        if not call or each.incident or not call.result.startswith(("{", "[")):
            continue
        episode = {"tenant": each.tenant, "agent_id": each.session_id, "created_at": 1.7e9 + 30 * number}
        episode |= {"context": call.name, "content": each.content}
        if each.session_id in tested:
            sound.append(episode)
            if fault := with_fault(call.result, rng):
                faulty.append(episode | {"content": f"{call.name}({call.arguments}) -> {fault}"})
        elif sum(other["tenant"] == each.tenant for other in history) < size:
            history.append(episode)
    baselines = train(history)
    return [flagged(Scorer(baselines).score(episodes).scored) for episodes in (sound, faulty)]


def judged(name):
    """Return a labelled set's results, those labelled routine first."""
    labels = {each["id"]: each["surprising"] for each in lines(DATA / name / "labels.jsonl")}
    scored = Scorer(train(lines(DATA / name / "train.jsonl"))).score(lines(DATA / name / "test.jsonl")).scored
    return [[each for each in scored if labels.get(each.id) is label] for label in (False, True)]


def loop_auroc():
    others, repeats = ([each.signals["loop"] for each in part] for part in judged("repair_loops"))
    return roc_auc_score([0] * len(others) + [1] * len(repeats), others + repeats)


def main():
    for name in ("support_runs", "coding_runs"):
        measure_runs(name)
    rows = [["tau_results", *map(flagged, judged("tau_results"))], ["support_runs", *measure_odd_results()]]
    print_table(["set", "sound", "faulty"], rows, "Results that are odd; and that are key moments")
    print(f"AUROC of signals.loop on repair_loops: {loop_auroc():.2f}")


if __name__ == "__main__":
    main()
