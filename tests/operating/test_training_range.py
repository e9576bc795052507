"""A stray date, or the order of loading, must not change what a baseline is trained on."""

import random
import time

import pytest
from aiokafka.admin import RecordsToDelete

from stream import Scorer, train
from stream.admin.erase import erase
from stream.baselines import from_history
from stream.baselines.active import active_entry, tenant_status
from stream.runtime.kafka.feedback import FeedbackLog, LabelledEpisodes, publish_feedback
from stream.runtime.kafka.topics import open_admin
from stream.schema.feedback import Feedback, Judgement
from stream.scoring.training.schedule import is_far_poorer, range_start
from tests.operating.commands import run
from tests.operating.history import accepted, trained_from_history
from tests.support.episodes import make_episodes, write_lines
from tests.support.history import append_history
from tests.support.system import eventually

DAY = 86_400
NOW = time.time()
LONG_AGO = NOW - 90 * DAY


def undated(name="stray"):
    return make_episodes(1, prefix=name, created_at=None)[0]


def flagged(scored):
    return sum(each.key_moment for each in scored)


def first_day(counts, days=60):
    return range_start(counts, days) / DAY


@pytest.mark.parametrize("seed", range(20))
def test_a_few_stray_dates_never_take_history_out_of_the_range(seed):
    chance = random.Random(seed)
    steady = {day: chance.randint(40, 400) for day in range(1000, 1000 + chance.randint(1, 150))}
    strays = {chance.choice([chance.randrange(900), chance.randrange(1150, 3000)]): 1 for _ in range(8)}
    kept, with_strays = (
        {day for day in steady if day >= first_day(each)} for each in (steady, strays | steady)
    )
    assert kept <= with_strays
    assert len(with_strays) < 70


def test_the_range_follows_steady_traffic_a_fall_in_it_and_a_return_after_a_pause():
    busy = dict.fromkeys(range(100), 5_000)
    assert first_day(busy) == 99 - 60
    assert first_day(busy | dict.fromkeys(range(100, 200), 50)) >= 199 - 60 - 21
    assert first_day(busy | {300: 1_000}) == 99 - 60
    assert first_day(busy | {300: 1_100}) == 300 - 60


@pytest.mark.parametrize(
    ("episodes", "than", "is_it"),
    [(1, 1500, True), (199, 200, True), (400, 1500, False), (1_100, 10**6, False), (60, 100, False)],
)
def test_far_poorer_is_provisional_or_under_a_quarter(episodes, than, is_it):
    assert is_far_poorer(episodes, than) is is_it


def test_one_undated_episode_among_old_ones_changes_next_to_nothing():
    old = make_episodes(1500, start=LONG_AGO)
    following = make_episodes(1000, seed=1, prefix="n", start=LONG_AGO + 2 * DAY)
    clean, (with_stray,) = train(old), train([*old, undated()])
    assert with_stray.episode_count == 1501
    usual = flagged(Scorer(clean).score(following).scored)
    assert flagged(Scorer([with_stray]).score(following).scored) == pytest.approx(usual, abs=10)


def test_an_undated_episode_stops_neither_the_learners_growth_nor_its_weekly_baselines():
    old = make_episodes(700, start=LONG_AGO - 100 * DAY, step=3600)
    clean, with_stray = Scorer(), Scorer()
    versions = [
        len({each.baseline_version for each in scorer.score(episodes).scored})
        for scorer, episodes in ((clean, old), (with_stray, [undated(), *old[1:]]))
    ]
    assert versions[0] == versions[1] > len([None, 50, 100, 200, 400])
    assert with_stray.baselines[0].episode_count == clean.baselines[0].episode_count


async def test_the_trainer_gives_the_baseline_of_train_in_any_order_of_loading(deployment, monkeypatch):
    ancient = make_episodes(40, prefix="a", start=LONG_AGO - 200 * DAY)
    episodes = [
        *ancient,
        *make_episodes(300, start=LONG_AGO),
        *make_episodes(20, prefix="n", start=NOW - DAY),
    ]
    labels = {
        (each["agent_id"], None, each["id"]): Judgement(number % 3 == 0)
        for number, each in enumerate(ancient[:30])
    }
    (expected,) = train(
        episodes, labels=[{"id": name, "surprising": it[0]} for (*_, name), it in labels.items()]
    )
    assert (expected.episode_count, expected.label_count) == (350, 30)

    await append_history(deployment, [accepted(random.Random(0).sample(episodes, len(episodes)))])
    assert (await trained_from_history(deployment, labels)).version == expected.version
    monkeypatch.setattr(from_history, "_SPOOL_BYTES", 1)
    in_parts = await trained_from_history(deployment, labels)
    assert (in_parts.episode_count, in_parts.label_count) == (350, 30)


async def test_a_label_outlives_historys_retention_until_it_is_withdrawn_or_erased(deployment):
    old = make_episodes(20, prefix="a", agents=1, start=LONG_AGO)
    old = [each | {"user_id": "ann" if number < 5 else "bob"} for number, each in enumerate(old)]
    # They name no person, as labels of format 1 may not.
    labels = {("agent-0", None, each["id"]): Judgement(number % 3 == 0) for number, each in enumerate(old)}
    await append_history(deployment, [accepted(old)])
    assert (await trained_from_history(deployment, labels)).label_count == 20

    async with open_admin(deployment.settings) as admin:
        partitions = deployment.partitions(deployment.topics.history)
        await admin.delete_records(dict.fromkeys(partitions, RecordsToDelete(-1)))
    await append_history(deployment, [accepted(make_episodes(60, start=NOW - DAY))])
    del labels["agent-0", None, "a19"]
    later = await trained_from_history(deployment, labels)
    assert (later.episode_count, later.label_count) == (79, 19)

    await erase(deployment, "default", None, "ann")
    kept = await LabelledEpisodes(deployment.settings, deployment.log).read(["default"])
    assert {each.id for each in kept.values()} == {f"a{number}" for number in range(5, 19)}


async def status(deployment, tenant="default"):
    feedback = FeedbackLog(deployment.settings, deployment.log)
    await feedback.catch_up()
    return await tenant_status(deployment, feedback, tenant)


def test_a_trial_episode_and_two_backfills_with_labels_beside_a_published_baseline(system):
    system.start("worker", wait=False)
    trainer = system.start("trainer", wait=False)
    system.send([undated("curl")])
    system.read(system.topics.scored, 1)
    first = write_lines(system.folder / "first.jsonl", make_episodes(600, start=LONG_AGO))
    run(system, "send", "--backfill", first)
    eventually(lambda: system.operate(status).reason == "scheduled")
    assert system.operate(status).episode_count >= 600

    second = make_episodes(415, seed=1, prefix="s", start=LONG_AGO + DAY)
    run(system, "send", "--backfill", write_lines(system.folder / "second.jsonl", second))
    scored = [each for each in system.read(system.topics.scored, 1016) if each["id"].startswith("s")]
    assert sum(each["key_moment"] for each in scored) < 45
    labels = [
        Feedback(
            tenant="default", agent_id=each["agent_id"], id=each["id"], surprising=each["surprise"] > 0.3
        )
        for each in scored[:40]
    ]
    system.operate(lambda deployment: publish_feedback(deployment.settings, labels))
    eventually(lambda: system.operate(status).labels_used == 40)
    found = system.operate(status)
    assert (found.reason, found.episode_count, found.labels_waiting) == ("feedback", 1016, 0)
    assert not (found.provisional or found.drifting)

    # History holds far less than the file did, so only a request replaces that baseline.
    (published,) = system.publish(train(make_episodes(300, tenant="filed")))
    live = make_episodes(60, tenant="filed", prefix="live")
    system.send(live)
    system.read(system.topics.scored, 1076)
    labels = [
        Feedback(tenant="filed", agent_id=each["agent_id"], id=each["id"], surprising=False) for each in live
    ]
    system.operate(lambda deployment: publish_feedback(deployment.settings, labels))
    eventually(lambda: "too little history" in trainer.log_tail())

    async def active_version(deployment):
        return active_entry(deployment.catalog, "filed").version

    assert system.operate(active_version) == published.version
    assert "from 60 episodes" in run(system, "baseline", "refresh", "--tenant", "filed").stderr
