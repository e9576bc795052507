"""A swing of valence: the formula's emotional part."""

import numpy as np

from stream.scoring.arrays import Floats
from stream.scoring.novelty import SOURCES
from stream.scoring.scene import Scene, Signal

_COLUMN = SOURCES.index("emotional")


def measure(scene: Scene) -> Floats:
    # The part saturates often, so the strength of the feeling sets such episodes apart.
    return 3 * scene.parts[:, _COLUMN] * np.abs(scene.seen.valences)


def explain(scene: Scene, row: int) -> str:
    return f"Expected the mood to hold, but its valence swung to {scene.seen.valences[row]:+.2f}."


SIGNAL = Signal(0.3, measure, explain)
