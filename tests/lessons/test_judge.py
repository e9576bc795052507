"""The judge, in the reflector and in `score --judge`."""

import json
from itertools import pairwise

import pytest

from stream.cli.score import open_judge
from stream.errors import SurpriseError
from stream.runtime.kafka.feedback import FeedbackLog, publish_feedback
from stream.schema.feedback import Feedback
from stream.settings import Settings
from tests.lessons.fake_llm import completion, failure, sensible
from tests.memory.stores import said
from tests.support.episodes import make_episodes, read_lines, write_lines
from tests.support.system import eventually, metric, run_cli


def judged(llm):
    return [request for request in llm.requests if request.is_judge]


def text_of(request):
    return request.data["newest_episode"]["text"]


def test_verdicts_are_budgeted_and_become_feedback_that_a_person_overrides(system, llm):
    episodes = make_episodes(400, agents=3, trace=None)
    for episode in episodes[::2]:
        episode["content"] += " fire"
    old = make_episodes(
        400, prefix="old", agent_id="old", content="long ago", backfill=True, trace={"success": False}
    )
    system.send(episodes + old)
    system.start("worker")
    system.read(system.topics.scored, 800)
    replies = [completion("It is hard to say."), failure(503)]
    llm.answer = lambda request: replies.pop(0) if replies and request.is_judge else sensible(request)

    first = system.start("reflector", **llm.settings, judge_per_hour=3600 * 5)
    eventually(lambda: metric(first, "surprise_verdicts_total") >= 6)
    first.stop()
    calls = judged(llm)
    verdicts = system.read(system.topics.verdicts, len(calls) - 2)
    assert len(verdicts) == len(calls) - 2, "an unusable reply and an outage give no verdict"
    assert len({each["id"] for each in verdicts}) == len(verdicts)
    assert "long ago" not in json.dumps([request.body for request in llm.requests])

    by_id = {episode["id"]: episode for episode in episodes}
    for verdict in verdicts:
        on_fire = "fire" in by_id[verdict["id"]]["content"]
        assert (verdict["judged_surprise"], verdict["surprising"]) == (
            (0.9, True) if on_fire else (0.1, False)
        )
    for call in calls:
        (episode,) = [each for each in episodes if each["content"] == text_of(call)]
        own = [each["content"] for each in episodes if each["agent_id"] == episode["agent_id"]]
        assert [each["text"] for each in call.data["earlier_episodes"]] == own[: own.index(text_of(call))][
            -4:
        ]

    async def labels_after_a_correction(deployment):
        identity = {name: verdicts[0][name] for name in ("id", "tenant", "agent_id")}
        await publish_feedback(
            system.settings, [Feedback(**identity, surprising=not verdicts[0]["surprising"])]
        )
        await (feedback := FeedbackLog(system.settings, deployment.log)).catch_up()
        return feedback.labels("default")

    assert {each["source"] for each in system.read(system.topics.feedback, len(verdicts))} == {"model"}
    assert system.operate(labels_after_a_correction) == {
        (each["agent_id"], None, each["id"]): (each["surprising"] != (each is verdicts[0]), None)
        for each in verdicts
    }
    bookings = [each["called_at"] for each in system.read(system.topics.judging, len(calls))]
    assert min(later - earlier for earlier, later in pairwise(bookings)) > 0.19

    # With one call an hour, this hour's has been made: a restart with a backlog gets no other.
    system.send(make_episodes(20, prefix="new", trace=None))
    system.read(system.topics.scored, 820)
    second = system.start("reflector", **llm.settings, judge_per_hour=1)
    eventually(lambda: metric(second, "surprise_reflections_avoided_total"))
    second.stop()
    assert judged(llm) == calls


@pytest.mark.slow
def test_a_files_verdicts_are_labels_and_are_bought_once(llm, tmp_path):
    episodes = make_episodes(300)
    for episode in episodes[::2]:
        episode["content"] += " fire"
        del episode["id"]
    write_lines(
        tmp_path / "in.jsonl",
        episodes + make_episodes(300, prefix="b", content="old", backfill=True, agent_id="old"),
    )
    llm.script = [completion("surely 0"), failure(429), failure(400)]

    def run(*arguments):
        result = run_cli(*arguments, settings=Settings(**llm.settings), cwd=tmp_path)
        assert result.returncode == 0, result.stderr
        return result

    first = run("score", "in.jsonl", "--judge", "--judge-budget", 20)
    assert len(read_lines(first.stdout)) == 600
    assert "No verdict for 1" in first.stderr
    assert len(read_lines((tmp_path / "verdicts.jsonl").read_text())) == 18
    assert "old" not in map(text_of, llm.requests)

    assert "18 were there already" in run("score", "in.jsonl", "--judge", "--judge-budget", 20).stderr
    assert len(llm.requests) == 21 + 2
    assert "name no episode" not in run("train", "in.jsonl", "--labels", "verdicts.jsonl").stderr


def test_the_judge_is_shown_no_other_users_episodes(llm, tmp_path):
    episodes = [
        each | {"user_id": f"u{row % 2}", "content": f"u{row % 2} says {row}"}
        for row, each in enumerate(make_episodes(12, agents=1))
    ]
    path = write_lines(tmp_path / "in.jsonl", episodes)
    run_cli("score", path, "--judge", settings=Settings(**llm.settings), cwd=tmp_path)
    pairs = {
        (text_of(call)[:2], it["text"][:2]) for call in llm.requests for it in call.data["earlier_episodes"]
    }
    assert pairs == {("u0", "u0"), ("u1", "u1")}


def test_score_says_what_keeps_it_from_judging(llm, tmp_path):
    (mine := tmp_path / "mine.jsonl").write_text('{"id": "e1", "surprising": true}\n')
    for settings, wanted, others, words in [
        ({}, True, [], "SURPRISE_LLM_URL"),
        (llm.settings, False, [], "add --judge"),
        (llm.settings, True, [], "other than verdicts"),
        (llm.settings, True, [mine], "named twice"),
    ]:
        with pytest.raises(SurpriseError, match=words):
            open_judge(Settings(**settings), wanted, mine, None, others)

    write_lines(tmp_path / "in.jsonl", make_episodes(10))
    llm.answer = failure(401)
    result = run_cli("score", "in.jsonl", "--judge", settings=Settings(**llm.settings), cwd=tmp_path)
    assert (result.returncode, "check llm_key" in result.stderr) == (1, True), result.stderr
    assert len(llm.requests) <= Settings().llm_concurrency


def test_the_judge_settles_conflicts_and_overrules_no_person(system, llm):
    earlier, later = "I am allergic to peanuts.", "My sister works as a nurse."
    people = ["replaced", "both true", "decided before", "decided meanwhile"]
    system.send([each for user_id in people for each in said(earlier, later, user_id=user_id)])
    system.start("worker")
    scored = system.read(system.topics.scored, 8)
    old = {each["user_id"]: each["statements"][0] for each in scored if each["content"] == earlier}

    def decide(user_id):
        count = len(system.read(system.topics.scored, 0))
        system.send([{"user_id": user_id, "content": "Keep", "corrections": [{"id": old[user_id]["id"]}]}])
        system.read(system.topics.scored, count + 1)

    def answer(request):
        if request.data.get("later") == "decided meanwhile":
            llm.released.wait()
        is_conflict = "later" in request.data
        return (
            completion({"replaced": request.data["later"] != "both true"})
            if is_conflict
            else sensible(request)
        )

    def asked():
        return [each.data["later"] for each in llm.requests if "later" in each.data]

    # The conflicts are published as the gate would, so that the test does not depend on its weights.
    system.truncate(system.topics.scored)
    for each in (each for each in scored if each["content"] == later):
        user_id = each["user_id"]
        conflict = {"id": old[user_id]["id"], "episode_id": "s0", "text": earlier}
        statement = each["statements"][0] | {"text": user_id, "conflicts": [conflict]}
        signals = {"revision": people.index(user_id) / 4}  # The last is asked about first.
        system.send([each | {"statements": [statement], "signals": signals}], topic=system.topics.scored)
    decide("decided before")
    llm.answer = answer
    system.start("reflector", **llm.settings, judge_per_hour=3600 * 5)
    eventually(asked)
    decide("decided meanwhile")
    llm.released.set()

    settled = [
        each for each in system.read(system.topics.scored, 16) if each["context"] == "memory_correction"
    ]
    assert [each["user_id"] for each in settled] == ["both true", "replaced"]
    assert asked() == ["decided meanwhile", "both true", "replaced"]

    def statuses():
        memories = system.read(system.topics.memories, 0)
        return {each["user_id"]: each["status"] for each in memories if each["text"] == earlier}

    eventually(lambda: statuses() == dict.fromkeys(people, "current") | {"replaced": "replaced"})
