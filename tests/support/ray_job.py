"""`embed --engine ray` with the tiny encoder, in a process that can reach nothing but loopback.

Usage: ray_job.py STORE own|cluster. The cluster is a head and two worker nodes, one of which is
killed while its actor is part-way through a block.
"""

import os
import sys
import threading
import time
from pathlib import Path

from lexiscope.cli import main
from lexiscope.jobs.embed import job, ray_engine
from support.encoder import TinyModels
from support.files import write


def offline_environment(home):
    # With this file, the head does not ask the cloud's metadata address where it is.
    write(home / "ray_bootstrap_config.yaml", "provider: {type: local}\n")
    return {name: value for name, value in os.environ.items() if not name.startswith("RAY_")} | {
        "HOME": str(home),
        "PYTHONPATH": str(Path(__file__).parents[1]),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "http_proxy": "http://127.0.0.1:9",
        "https_proxy": "http://127.0.0.1:9",
        "no_proxy": "127.0.0.1,localhost",
    }


def stall_once_in_the_cluster(marker):
    batches = []

    def spoil(vectors):
        import ray

        batches.append(len(vectors))
        if len(batches) == 6:
            try:
                marker.symlink_to(ray.get_runtime_context().get_node_id())
            except FileExistsError:
                return vectors
            time.sleep(600)
        return vectors

    return spoil


def start_cluster(marker):
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    cluster.add_node(num_cpus=0, include_dashboard=False)
    nodes = {node.node_id: node for node in (cluster.add_node(num_cpus=1) for _ in range(2))}

    def kill_the_stalled_node():
        while not marker.is_symlink():
            time.sleep(0.1)
        cluster.remove_node(nodes[str(marker.readlink())], allow_graceful=False)

    threading.Thread(target=kill_the_stalled_node, daemon=True).start()
    return cluster


if __name__ == "__main__":
    store, kind = sys.argv[1:]
    assert (Path.home() / "ray_bootstrap_config.yaml").exists()
    job.ModelProvider = TinyModels()
    ray_engine.BLOCK_IMAGES["cpu"] = 16
    arguments = ["embed", "--store", store, "--engine", "ray"]
    if kind == "cluster":
        job.ModelProvider.spoil = stall_once_in_the_cluster(Path.home() / "stalled")
        arguments += ["--ray-address", start_cluster(Path.home() / "stalled").address]
    main(arguments)
