from tests.security.servers import MARK
from tests.support.episodes import make_episodes


def assert_scores(system, **secured):
    """A worker with these settings scores episodes, and keeps every secret out of its fullest log."""
    episodes = make_episodes(40, agents=12)
    system.send(episodes)
    worker = system.start("worker", log_level="debug", **secured)
    scored = system.read(system.topics.scored, len(episodes))
    assert sorted(each["id"] for each in scored) == sorted(each["id"] for each in episodes)
    worker.stop()
    assert worker.exit_code == 0
    assert MARK not in worker.log_path.read_text()
