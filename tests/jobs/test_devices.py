"""Cards that are present and do not work. PyTorch's answers are stood in for."""

import pytest
import torch

from lexiscope import LexiscopeError
from lexiscope.jobs.models.devices import CPU, choose_device
from support.clip_models import save_tiny_model

pytestmark = pytest.mark.slow

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging…"


@pytest.fixture
def card(monkeypatch):
    def installed(*, available=True, error=None):
        ones = torch.ones

        def on_card(*shape, device=None, **options):
            if error and str(device).startswith("cuda"):
                raise error
            return ones(*shape, **options)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: available)
        monkeypatch.setattr(torch, "ones", on_card)

    return installed


@pytest.mark.parametrize("name", [None, "cuda", "cuda:0"])
def test_a_card_that_runs_no_kernel_says_what_to_install(card, name):
    card(error=RuntimeError(NO_KERNEL))
    with pytest.raises(LexiscopeError, match=r"cannot run on cuda:0 .*no kernel.*pip install"):
        choose_device(name)
    assert choose_device("cpu") == CPU


def test_a_card_that_works_is_taken_and_a_full_one_is_not_blamed_on_pytorch(card):
    card()
    assert choose_device(None) == torch.device("cuda:0")
    card(error=RuntimeError("CUDA error: out of memory"))
    with pytest.raises(LexiscopeError, match="cuda:0 has no room"):
        choose_device(None)


def test_a_driver_that_is_too_old_is_named(card, catalogued, tmp_path, capsys):
    name = save_tiny_model(tmp_path / "model")
    card(available=False)
    with pytest.raises(LexiscopeError, match="update the NVIDIA driver"):
        catalogued.embed(name, device="cuda")
    catalogued.embed(name, workers=1)
    assert "Using the CPU: PyTorch" in capsys.readouterr().err
