"""`make chaos`. Exits with 1 if any output was lost, repeated, different or out of order."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from tests.chaos.checker import FAILURES
from tests.chaos.cluster import Cluster
from tests.chaos.run import run_chaos, shuffled_faults
from tests.chaos.worker import SABOTAGE

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--episodes", type=int, default=1_000_000, help="the least number to send")
parser.add_argument("--rate", type=int, default=1_500, help="episodes a second")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--without", choices=SABOTAGE, help="cut a safeguard, to see the check fail")
options = parser.parse_args()

folder = Path(tempfile.mkdtemp(prefix="surprise-chaos-"))
print(f"Data and logs are in {folder}, which is kept if the run fails.")
with Cluster(folder, partitions=6, sabotage=options.without) as cluster:
    faults = shuffled_faults(options.faults, options.seed)
    counts, load = run_chaos(cluster, faults, episodes=options.episodes, rate=options.rate, seed=options.seed)
print(f"{options.faults} faults over {load.episodes:,} episodes")
print(", ".join(f"{count:,} {name}" for name, count in counts.items()))
if any(counts[name] for name in FAILURES):
    sys.exit(1)
shutil.rmtree(folder)
