"""Measure each speed target beside its baseline, in one run.

    python benchmarks/targets.py DATA [--rows images,descriptors] [--scale 0.1]

DATA holds the folders chest-xray and chest-xray-fullsize. The first run installs clip-retrieval and
LanceDB, each in an environment of its own under build/peers.
"""

import argparse
import importlib
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from lexiscope.store.common.threads import usable_cores

ROWS = ("images", "descriptors", "study", "table", "idle", "nights")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", default=",".join(ROWS), help=f"some of: {','.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of images")
    parser.add_argument("--row", choices=ROWS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.row:
        with tempfile.TemporaryDirectory() as scratch:
            measure = importlib.import_module(f"rows.{arguments.row}").measure
            for line in measure(arguments.data.resolve(), Path(scratch), arguments.scale):
                print(line, flush=True)
        return
    print(f"{platform.machine()}, {usable_cores()} cores, scale {arguments.scale:g}", flush=True)
    # A process for each, so that one's memory and threads do not weigh on the next.
    for row in arguments.rows.split(","):
        subprocess.run([sys.executable, *sys.argv, "--row", row], check=True)


if __name__ == "__main__":
    main()
