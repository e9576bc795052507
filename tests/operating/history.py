"""The trainer's work, without its service."""

import time

import msgspec

from stream import Settings, train
from stream.baselines.from_history import HistoryPass, TrainingRequest
from stream.schema.episode import Episode
from stream.scoring.engine import Engine
from tests.support.episodes import make_episodes


def accepted(episodes):
    engine = Engine(Settings())
    return [
        engine.accept(msgspec.json.decode(msgspec.json.encode(each), type=Episode), "", time.time())
        for each in episodes
    ]


async def trained_from_history(deployment, labels, current=None):
    jobs = {"default": TrainingRequest(current or train(make_episodes(5))[0], labels)}
    history_pass = HistoryPass(deployment, Engine(deployment.settings), jobs, lambda: None)
    (baseline,) = [each async for each in history_pass.baselines()]
    return baseline
