"""One of the first episodes after a pause, which set the course for the rest."""

from stream.scoring.agent_state import WINDOW_SIZE
from stream.scoring.arrays import Floats
from stream.scoring.scene import Scene, Signal


def measure(scene: Scene) -> Floats:
    return 1 - scene.seen.window_size / WINDOW_SIZE


def explain(scene: Scene, row: int) -> str:
    return "There was little to expect yet, as this comes early after a pause."


SIGNAL = Signal(0.4, measure, explain, ceiling=2)
