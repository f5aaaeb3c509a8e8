"""Choosing where a model runs, and putting it there."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from lexiscope.store.errors import LexiscopeError, listing

CPU = torch.device("cpu")


def choose_device(name: str | None) -> torch.device:
    # A card that the driver is too old for is counted, but not available.
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if name == "cpu" or (name is None and not count):
        return CPU
    present = [f"cuda:{index}" for index in range(count)]
    full_name = "cuda:0" if name in (None, "cuda") else str(name)
    if full_name not in present:
        choices = listing(["cpu", *present])
        raise LexiscopeError(f"there is no device {name!r} here; choose from: {choices}")
    return torch.device(full_name)


def free_gpu_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    with gpu_errors(device):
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
def gpu_errors(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise LexiscopeError(
            f"{device} has no room for the model and one input; what was done is saved, so run "
            "again when it is free, or on another --device"
        ) from error
    except torch.AcceleratorError as error:
        raise LexiscopeError(f"{device} failed: {str(error).splitlines()[0]}") from error
