"""`doctor` on machines with a GPU that cannot be used. The bus and torch's answers are stand-ins."""

import warnings

import pytest
import torch

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.service import gpu_check


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "_PCI_DEVICES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def plug_in(vendor, kind):
        (folder := tmp_path / f"{vendor}-{kind}").mkdir()
        (folder / "vendor").write_text(f"{vendor}\n")
        (folder / "class").write_text(f"{kind}\n")

    return plug_in


def test_other_makers_cards_and_nvidias_other_chips_are_no_gpu(plug_in):
    plug_in("0x1a03", "0x030000")
    plug_in("0x10de", "0x068000")
    assert "CPU" in gpu_check.check_gpu("auto")


def test_an_unusable_gpu_fails_with_its_cause_unless_the_cpu_is_chosen(plug_in, monkeypatch):
    def cause():
        with pytest.raises(UserError) as raised:
            gpu_check.check_gpu("auto")
        return str(raised.value)

    plug_in("0x10de", "0x030200")
    assert "install a driver for CUDA 13.0" in cause()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "CUDA_VISIBLE_DEVICES" in cause()
    monkeypatch.setattr(torch.cuda, "is_available", lambda: warnings.warn("the driver is too old", stacklevel=1))
    assert "(the driver is too old)" in cause()
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA" in cause()
    assert "not used" in gpu_check.check_gpu("cpu")


def test_a_gpu_that_has_no_kernels_fails(plug_in, monkeypatch):
    def ones(*_, **__):
        raise RuntimeError("CUDA error: no kernel image is available\nmore")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", ones)
    with pytest.raises(UserError, match=r"\(CUDA error: no kernel image is available\)"):
        gpu_check.check_gpu("auto")
