"""Whether the machine's GPU can be used. Left to itself, `device = "auto"` would go on quietly with the CPU."""

import os
import warnings
from pathlib import Path

import torch

from pulmonode.plugin.config.errors import UserError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA = "0x10de"
_DISPLAY_CLASS = "0x03"
_OR_CPU = 'or set device = "cpu"'


def check_gpu(device: str) -> str:
    """Says what will run the model, or raises what to fix."""
    if device == "cpu":
        return "not used, as the settings say"
    with warnings.catch_warnings(record=True, action="always") as complaints:
        is_available = torch.cuda.is_available()
    if is_available:
        return _try_out("cuda" if device == "auto" else device)
    if not _has_nvidia_gpu():
        return "none, so the model runs on the CPU"
    if not torch.version.cuda:
        raise UserError(
            f"there is an NVIDIA GPU, but this torch is built without CUDA: install PyPI's torch, {_OR_CPU}"
        )
    if "CUDA_VISIBLE_DEVICES" in os.environ and not complaints:
        raise UserError(f"there is an NVIDIA GPU, but torch sees none: check CUDA_VISIBLE_DEVICES, {_OR_CPU}")
    cause = f" ({_first_line(complaints[0].message)})" if complaints else ""
    raise UserError(
        f"there is an NVIDIA GPU, but torch cannot use it{cause}: install a driver for CUDA {torch.version.cuda}, "
        f"let this user or container open /dev/nvidia*, {_OR_CPU}"
    )


def _try_out(device: str) -> str:
    """A GPU that is too old for this torch counts as available until the first kernel runs."""
    try:
        ones = torch.ones((1, 1, 3, 3, 3), device=device)
        torch.nn.functional.conv3d(ones, ones).item()
    except RuntimeError as error:
        raise UserError(
            f"the GPU cannot run the model ({_first_line(error)}): install a torch that is built for it, {_OR_CPU}"
        ) from error
    return f"{torch.cuda.get_device_name(device)}, with CUDA {torch.version.cuda}"


def _has_nvidia_gpu() -> bool:
    """The bus lists it with or without a driver."""
    return any(
        (device / "vendor").read_text().strip() == _NVIDIA and (device / "class").read_text().startswith(_DISPLAY_CLASS)
        for device in _PCI_DEVICES.glob("*")
    )


def _first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0]
