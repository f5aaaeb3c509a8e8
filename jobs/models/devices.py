"""Choosing the device for a model, copying it there, and explaining the errors of a GPU."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from lexiscope.store.common.errors import LexiscopeError, listing
from lexiscope.store.common.reporting import SILENT, Reporter

CPU = torch.device("cpu")
_NO_ROOM = (
    "has no room for the model and one input; the work so far is saved, so run again when it is "
    "free, or choose another --device"
)
_OLDER_BUILD = (
    "install a PyTorch for an older CUDA, for example with `pip install --force-reinstall torch "
    "torchvision --index-url https://download.pytorch.org/whl/cu126`"
)
# cuBLAS and the driver allocate outside PyTorch's allocator, and fail with a plain RuntimeError.
_OTHER_SIGNS = ("out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "CUDNN_STATUS_ALLOC_FAILED")


def choose_device(name: str | None, reporter: Reporter = SILENT) -> torch.device:
    """With no name, the first GPU if PyTorch can reach one."""
    if name == "cpu":
        return CPU
    count = torch.cuda.device_count()
    if count and not torch.cuda.is_available():  # as when the driver is too old
        problem = (
            f"PyTorch {torch.__version__} cannot start the GPU; update the NVIDIA driver to one "
            f"for CUDA {torch.version.cuda}, or {_OLDER_BUILD}"
        )
        if name is not None:
            raise LexiscopeError(problem)
        reporter.note(f"Using the CPU: {problem}")
        return CPU
    if name is None and not count:
        return CPU
    present = [f"cuda:{index}" for index in range(count)]
    full_name = "cuda:0" if name in (None, "cuda") else str(name)
    if full_name not in present:
        choices = listing(["cpu", *present])
        raise LexiscopeError(f"there is no device {name!r} here; choose from: {choices}")
    device = torch.device(full_name)
    with gpu_errors(device):
        _try_kernels(device)
    return device


def _try_kernels(device: torch.device) -> None:
    """A GPU that this PyTorch was not built for seems available, but fails when it is used."""
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise torch.OutOfMemoryError from error
        raise LexiscopeError(
            f"PyTorch {torch.__version__} cannot run on {device} ({str(error).splitlines()[0]}); "
            f"for an older card, such as a V100, or an older driver, {_OLDER_BUILD}; for a very "
            "new card, upgrade PyTorch; to use the CPU, give --device cpu or set "
            "CUDA_VISIBLE_DEVICES to nothing"
        ) from error


def free_gpu_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return 0
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    with gpu_errors(device):
        return int(torch.cuda.mem_get_info(device)[0] + cached)


def copy_to(
    module: nn.Module,
    device: torch.device,
    dtype: torch.dtype = torch.float32,
    leave_out: nn.Module | None = None,
) -> Any:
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
def exact_arithmetic() -> Iterator[None]:
    """True fp32, and the same sums on every run, whatever the calling program has set.

    cuDNN rounds a convolution's fp32 to 10 bits by default, and many programs allow it in products.
    """
    backends: Any = torch.backends
    cudnn, onednn = backends.cudnn, backends.mkldnn
    rounding = (backends.cuda.matmul, cudnn.conv, onednn.matmul, onednn.conv)
    wanted = [
        *((operation, "fp32_precision", "ieee") for operation in rounding),
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    with ExitStack() as restoring:
        for backend, setting, value in wanted:
            restoring.callback(setattr, backend, setting, getattr(backend, setting))
            setattr(backend, setting, value)
        yield


@contextmanager
def gpu_errors(device: torch.device, if_full: str = _NO_ROOM) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise LexiscopeError(f"{device} {if_full}") from error
    except torch.AcceleratorError as error:
        raise LexiscopeError(f"{device} failed: {str(error).splitlines()[0]}") from error


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or any(s in str(error) for s in _OTHER_SIGNS)
