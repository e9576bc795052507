"""Content like that which labels have called surprising."""

import numpy as np

from stream.scoring.arrays import Floats
from stream.scoring.scene import Scene, Signal


def measure(scene: Scene) -> Floats:
    leaning = scene.compared.leaning if scene.compared else None
    if leaning is None:
        return np.full(len(scene.seen), np.nan)
    deviations = (scene.along(leaning.direction) - leaning.mean) / leaning.deviation
    return np.where(scene.seen.has_vector, np.logaddexp(0, 1.5 * deviations), np.nan)


def explain(scene: Scene, row: int) -> str:
    return "Expected routine content, but this resembles episodes that were labelled surprising."


# It counts only as far as the labels bear it out.
SIGNAL = Signal(0.0, measure, explain)
