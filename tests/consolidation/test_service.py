from tests.consolidation.reference import assert_same, expected_boosts, standing
from tests.support.episodes import make_episodes
from tests.support.system import eventually, metric


def test_scored_episodes_are_consolidated(system):
    system.send(make_episodes(300, step=900))
    system.start("worker")
    history = system.read(system.topics.history, 300)
    history = [{"novelty_score": 0} | each for each in history]
    for _ in "12":
        r = system.run("consolidate", "--date", "2026-01-02")
        print(r.stdout, r.stderr)
    service = system.start("consolidator", consolidation_interval_seconds=0.2)
    eventually(lambda: metric(service, "surprise_consolidation_checked_timestamp_seconds"))
    expected = expected_boosts(history)
    assert_same(
        standing(
            system.read(system.topics.consolidated, metric(service, "surprise_consolidated_records_total"))
        ),
        expected,
    )
    service.stop()
    assert service.exit_code == 0
