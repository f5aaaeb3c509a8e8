"""Embedding on Ray Data. Actors decode and encode; this process alone commits."""

import logging
import math
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from lexiscope.jobs.embed.engine import Done, Failed, Outcomes
from lexiscope.jobs.embed.options import EmbedOptions
from lexiscope.jobs.embed.ray_actor import Embedder, outcomes_of
from lexiscope.jobs.images.loader import Loader
from lexiscope.jobs.images.tasks import tasks_of
from lexiscope.jobs.models.provider import ModelProvider
from lexiscope.store import VERSION
from lexiscope.store.common.errors import LexiscopeError
from lexiscope.store.common.reporting import Reporter, counted
from lexiscope.store.models import LayerParts, ModelIdentity

# An actor does a block in a few seconds, so little work is lost with a node.
BLOCK_IMAGES = {"cpu": 128, "gpu": 4096}
_MAX_CPUS = 8  # of an actor with no GPU
_MAX_FAILED_ATTEMPTS = 3


@dataclass(frozen=True)
class Actors:
    kind: str
    count: int
    cpus: int


def plan_actors(nodes: list[dict[str, float]], device: str | None) -> Actors:
    """One actor for each GPU, with its share of the cores. With no GPU, one for every few cores."""
    with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1 and device != "cpu"]
    if with_gpus:
        cpus = min(int(node.get("CPU", 0) // node["GPU"]) for node in with_gpus)
        return Actors("gpu", sum(int(n["GPU"]) for n in with_gpus), cpus)
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if not cores or device == "cuda":
        raise LexiscopeError(f"no node of the Ray cluster has a {'GPU' if cores else 'CPU'}")
    cpus = min(*cores, _MAX_CPUS)
    return Actors("cpu", sum(count // cpus for count in cores), cpus)


def embed_on_ray(
    tasks: pa.Table,
    identity: ModelIdentity,
    parts: LayerParts,
    provider: ModelProvider,
    options: EmbedOptions,
    reporter: Reporter,
) -> Outcomes:
    """If a node is lost, the remaining images are shared among the nodes that are still alive."""
    left, failed_attempts = tasks, 0
    with _connected(options.ray_address) as ray:
        while len(left):
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            actors = plan_actors(nodes, options.device)
            reporter.note(f"Ray: {counted(actors.count, f'{actors.kind.upper()} actor')}")
            arguments = (provider, identity, options.workers or max(1, actors.cpus), VERSION, parts)
            waiting, cause = set(left["image_key"].to_pylist()), "some images got no result"
            try:
                for rows in _stream(ray, left, actors, arguments):
                    for outcome in outcomes_of(rows, identity.dimensions, parts):
                        _check_outcome(outcome, waiting, left)
                        yield outcome
            except (ray.exceptions.RayError, ray.data.exceptions.SystemException) as error:
                cause = str(error).strip().splitlines()[-1][:300] if str(error) else repr(error)
            failed_attempts = failed_attempts + 1 if len(waiting) == len(left) else 0
            if failed_attempts == _MAX_FAILED_ATTEMPTS:
                raise LexiscopeError(
                    f"Ray failed {failed_attempts} times with nothing done: {cause}"
                )
            left = left.filter(np.isin(left["image_key"].to_numpy(), list(waiting)))
            if len(left):
                reporter.note(f"Ray lost an actor; going on with {counted(len(left), 'image')}")


def _check_outcome(outcome: Done | Failed, waiting: set[int], tasks: pa.Table) -> None:
    keys = outcome.keys if isinstance(outcome, Done) else [outcome.key]
    if not waiting.issuperset(keys):
        raise LexiscopeError("Ray returned two results for one image; run `embed` again")
    waiting.difference_update(keys)
    if isinstance(outcome, Failed) and outcome.fault.is_unreadable:
        # Otherwise a node that lacks a mount would turn its share of the images into failures.
        position = int(np.searchsorted(tasks["image_key"].to_numpy(), outcome.key))
        (task,) = tasks_of(tasks.slice(position, 1))
        with Loader() as loader:
            if loader.can_load(task.image_input):
                raise LexiscopeError(
                    f"a node cannot read {task.image_input.path} ({outcome.fault.reason}), which "
                    "this machine can; every node needs the same paths and credentials"
                )


def _stream(
    ray: Any, tasks: pa.Table, actors: Actors, arguments: tuple[Any, ...]
) -> Iterator[pa.Table]:
    size = min(BLOCK_IMAGES[actors.kind], math.ceil(len(tasks) / actors.count))
    blocks = [
        tasks.take(np.arange(at, min(at + size, len(tasks)))) for at in range(0, len(tasks), size)
    ]
    dataset, count = ray.data.from_arrow(blocks), min(actors.count, len(blocks))
    context = dataset.context
    context.enable_progress_bars = context.print_on_execution_start = False
    # Ray has no named parameter for restarts. pyproject.toml keeps to releases that accept them.
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated", module=__name__)
    embedded = dataset.map_batches(
        Embedder,
        fn_constructor_args=arguments,
        batch_size=None,
        batch_format="pyarrow",
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
        num_cpus=actors.cpus,
        num_gpus=int(actors.kind == "gpu"),
        # Ray would wait for ever to restart an actor whose node has gone.
        max_restarts=0,
        max_task_retries=0,
    )
    yield from embedded.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)


@contextmanager
def _connected(address: str | None) -> Iterator[Any]:
    """A caller's own connection is used, and left open."""
    address = address or os.environ.get("RAY_ADDRESS")
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if not address:
        # Keeps a cluster of our own on loopback: whoever reaches Ray's ports can run code.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    import ray
    import ray.data
    import ray.data.exceptions

    for handler in logging.getLogger("ray.data").handlers:
        if not isinstance(handler, logging.FileHandler) and "console" in str(handler.name):
            handler.setLevel(logging.CRITICAL)
    if ray.is_initialized():
        yield ray
        return
    on_termination = signal.getsignal(signal.SIGTERM)
    where: dict[str, Any] = {"address": address or "local"}
    if not address:
        where["include_dashboard"] = False
    try:
        ray.init(**where, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise LexiscopeError(f"cannot reach Ray at {where['address']}: {cause}") from error
    if signal.getsignal(signal.SIGTERM) is not on_termination:
        signal.signal(signal.SIGTERM, on_termination)
    try:
        yield ray
    finally:
        ray.shutdown()
