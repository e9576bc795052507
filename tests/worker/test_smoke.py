from tests.support.episodes import make_episodes
from tests.support.system import eventually, metric


def test_flows(system):
    system.send(make_episodes(300))
    worker = system.start("worker")
    trainer = system.start("trainer")
    assert len(system.read(system.topics.scored, 300)) == 300
    eventually(lambda: metric(trainer, "surprise_trainings_total"))
    system.send(make_episodes(100, prefix="f"), partitioner="consistent")
    scored = system.read(system.topics.scored, 400)
    assert scored[-1]["baseline_version"]
    print(system.run("baseline", "list").stdout)
    worker.stop()
    trainer.stop()
    assert worker.exit_code == trainer.exit_code == 0
