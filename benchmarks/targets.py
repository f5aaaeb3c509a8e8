"""Measure each speed target beside its baseline, in one run.

    python benchmarks/targets.py DATA [--rows images,descriptors] [--scale 0.1] [--avx2]

DATA holds the folders chest-xray and chest-xray-fullsize. The first run installs clip-retrieval and
LanceDB, each in an environment of its own under build/peers.
"""

import argparse
import importlib
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from lexiscope.jobs.models.names import SMALL_MODEL
from lexiscope.store.common.threads import usable_cores

ROWS = ("images", "descriptors", "study", "table", "idle", "nights")
ONLY_AVX2 = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", default=",".join(ROWS), help=f"some of: {','.join(ROWS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="of the numbers of images")
    parser.add_argument("--model", default=SMALL_MODEL, help="ARCH/WEIGHTS, for the row images")
    parser.add_argument("--avx2", action="store_true", help="use no newer instructions")
    parser.add_argument("--row", choices=ROWS, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.row:
        with tempfile.TemporaryDirectory() as scratch:
            measure = importlib.import_module(f"rows.{arguments.row}").measure
            model = [arguments.model] if arguments.row == "images" else []
            for line in measure(arguments.data.resolve(), Path(scratch), arguments.scale, *model):
                print(line, flush=True)
        return
    print(f"{platform.machine()}, {usable_cores()} cores, scale {arguments.scale:g}", flush=True)
    os.environ.update(ONLY_AVX2 if arguments.avx2 else {})
    # A process for each, so that one's memory and threads do not weigh on the next.
    for row in arguments.rows.split(","):
        subprocess.run([sys.executable, *sys.argv, "--row", row], check=True)


if __name__ == "__main__":
    main()
