"""Measure the memory gate's errors, with default settings: `python -m benchmarks.memory_gate`."""

import random
import time
from collections import Counter
from pathlib import Path
from statistics import fmean

from sklearn.metrics import roc_auc_score

from benchmarks.public_sets import DATA
from stream import Scorer, train
from stream.terminal import print_table
from tests.memory.stores import faults_of, said
from training.examples import MEMORY, labelled, read_lines
from training.grammar import Grammar

CASES = Path(__file__).parent / "cases"
FAULTS = {
    "keeps": "lost a fact",
    "drops": "kept what should go",
    "doubts": "missed a change",
    "hides": "showed a secret",
}
REVISIONS = "lme_updates", "sgd_changes", "decode_pairs"


def judged(pairs):
    """Give each episode's result with its label. A set without roles is of users' messages."""
    results = (
        Scorer([]).score([{"role": "user", "embedding": [1.0]} | episode for episode, _ in pairs]).scored
    )
    return list(zip(results, (label for _, label in pairs), strict=True))


def task_chats(part):
    chats = read_lines(CASES / "task_chats.jsonl")
    half = chats[: len(chats) // 2] if part == "first" else chats[len(chats) // 2 :]
    return [
        (each | {"created_at": 1.7e9 + 4000 * row}, each | {"surprising": each["needed"]})
        for row, each in enumerate(half)
    ]


def of_two_speakers(folder):
    """These sets name the speaker in `context`."""
    return [(each | {"user_id": each.get("context")}, label) for each, label in labelled(folder, "test")]


def keeping(results):
    users = [(each.memory_action != "skip", label) for each, label in results if each.role == "user"]
    return fmean(kept for kept, label in users if label and label["surprising"]), fmean(
        kept for kept, _ in users
    )


def replacing(results):
    origin = {statement.id: each.id for each, _ in results for statement in each.statements}
    counts = Counter()
    for each, label in results:
        if label is None:
            continue
        right = label.get("revises") or []
        right = {right} if isinstance(right, str) else set(right)
        replaced = {origin[id] for statement in each.statements for id in statement.replaces}
        doubted = {it.episode_id for statement in each.statements for it in statement.conflicts}
        counts.update(marked=len(replaced), right=len(replaced & right))
        if right:
            counts.update(
                changes=1, outright=bool(replaced & right), found=bool((replaced | doubted) & right)
            )
            counts.update(skipped=each.memory_action == "skip")
        else:
            counts.update(others=1, replacing=bool(replaced), doubting=bool(doubted))
    of_changes = [
        counts[name] / counts["changes"] for name in ("outright", "found", "skipped") if counts["changes"]
    ]
    of_others = [counts[name] / counts["others"] for name in ("replacing", "doubting")]
    shown = [*(f"{each:.0%}" for each in of_changes)] or ["-"] * 3
    return [
        counts["changes"],
        f"{counts['right']} of {counts['marked']}",
        *shown,
        *(f"{each:.1%}" for each in of_others),
    ]


def revision_auroc(folder):
    episodes, labels = zip(*labelled(folder, "test"), strict=True)
    results = Scorer(train(read_lines(folder / "train.jsonl"))).score(episodes).scored
    pairs = zip(labels, results, strict=True)
    known = [(label["surprising"], each.signals["revision"]) for label, each in pairs if label]
    return roc_auc_score(*zip(*known, strict=True))


def cpu_for_a_message(size):
    """Give the CPU seconds for each further message of a person who has about this many statements."""
    grammar, scorer = Grammar(random.Random(0)), Scorer([])
    texts = list(dict.fromkeys(grammar.finished(grammar.fact(["says"])) for _ in range(3 * size + 500)))
    episodes = said(*texts[: size + 200])
    scorer.score(episodes[:size])
    start = time.process_time()
    for first in range(size, size + 200, 20):
        scorer.score(episodes[first : first + 20])
    return (time.process_time() - start) / 200


def main():
    sets = {
        "Memora": judged(labelled(MEMORY / "memora", "test")),
        "REALTALK": judged(labelled(MEMORY / "realtalk_more", "test")),
        "LoCoMo": judged(labelled(MEMORY / "locomo_more", "test")),
    }
    rows = {name: keeping(results) for name, results in sets.items()}
    rows["mean"] = tuple(map(fmean, zip(*rows.values(), strict=True)))
    rows |= {
        f"{name}, other chats": keeping(judged(of_two_speakers(DATA / name)))
        for name in ("locomo", "realtalk")
    }
    rows["task chats, second half"] = keeping(judged(task_chats("second")))
    shown = [[name, *(f"{each:.1%}" for each in row)] for name, row in rows.items()]
    print_table(["set", "needed messages kept", "all users' messages kept"], shown, "Keeping")

    changes = {
        "Memora": judged(labelled(MEMORY / "memora_changes", "test")),
        **{f"task chats, {part} half": judged(task_chats(part)) for part in ("first", "second")},
        **{name: judged(labelled(DATA / name, "test")) for name in REVISIONS},
        **{name: sets[name] for name in ("REALTALK", "LoCoMo")},
    }
    headers = [
        "set",
        "changes",
        "right",
        "replaced",
        "found",
        "skipped",
        "others replacing",
        "others doubting",
    ]
    print_table(headers, [[name, *replacing(results)] for name, results in changes.items()], "Replacing")

    for name in ("support_runs", "coding_runs"):
        results = Scorer([]).score(read_lines(DATA.parent / "runs" / name / "test.jsonl")).scored
        print(
            f"{name}: {fmean(each.memory_action == 'update' for each in results):.2%} of episodes are updates"
        )
    for name in ("tuned", "held_out"):
        cases = read_lines(CASES / f"{name}.jsonl")
        faults = [{kind for kind, _ in faults_of(each)} for each in cases]
        kinds = Counter(FAULTS[kind] for each in faults for kind in each)
        print(f"{name} cases: {faults.count(set())} of {len(cases)} are right; {dict(kinds)}")
    few, many = (min(cpu_for_a_message(size) for _ in range(2)) for size in (100, 10_000))
    print(f"CPU for a message after 10,000 statements, over that after 100: {many / few:.2f}")
    for name in REVISIONS:
        print(f"AUROC of signals.revision on {name}: {revision_auroc(DATA / name):.3f}")


if __name__ == "__main__":
    main()
