"""Choosing where a model runs, and putting it there."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from lexiscope.store.errors import LexiscopeError, UsageError, listing

CPU = torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:\d+)?", name or ""):
        raise UsageError(f"unknown device {name!r}; choose from: cpu, cuda, cuda:N")
    if name == "cpu":
        return CPU
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    full_name = "cuda:0" if name == "cuda" else str(name)
    if full_name not in present:
        choices = listing(["cpu", *present])
        raise LexiscopeError(f"there is no device {name!r} here; choose from: {choices}")
    return torch.device(full_name)


def free_gpu_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(torch.cuda.mem_get_info(device)[0] + cached)


def placed(
    module: nn.Module,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    leave_out: nn.Module | None = None,
) -> nn.Module:
    """A copy on the device, made with no second copy of the weights in the host's memory."""
    if device == CPU and dtype == torch.float32:
        return module
    skipped = set(map(id, leave_out.parameters())) if leave_out else set()
    copies: dict[int, object] = {id(leave_out): None} if leave_out else {}
    for weight in module.parameters():
        if id(weight) not in skipped:
            copies[id(weight)] = nn.Parameter(weight.to(device).to(dtype), requires_grad=False)
    return copy.deepcopy(module, copies).to(device)


@contextmanager
def gpu_memory_guard(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise LexiscopeError(
            f"{device} ran out of memory; what was done is saved, so run again with a smaller "
            "--batch-size or another --device"
        ) from error
