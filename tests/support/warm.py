"""Importing this makes the embedder's table and compiles the loops, or loads them if that was done before."""

from stream import Scorer, train
from stream.scoring.engine import Engine
from stream.settings.scoring import ScoringSettings

Engine(ScoringSettings()).warm_up()

if __name__ == "__main__":
    _episodes = [{"content": f"Order {number} was sent.", "created_at": number} for number in range(200)]
    Scorer(train(_episodes)).score(_episodes)
