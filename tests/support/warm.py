"""Importing this compiles or loads the loops that need no model. Running it also prepares the embedder."""

from stream import Scorer, train
from stream.scoring.engine import Engine
from stream.settings.scoring import ScoringSettings

Engine(ScoringSettings()).warm_up()

if __name__ == "__main__":
    _episodes = [{"content": f"Order {number} was sent.", "created_at": number} for number in range(200)]
    Scorer(train(_episodes)).score(_episodes)
