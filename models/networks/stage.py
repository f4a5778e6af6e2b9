"""Weights on disk: one safetensors file for each stage, with its configuration inside."""

import json
from collections.abc import Callable
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from pulmonode.models.errors import ModelError
from pulmonode.models.imaging.sampling import CPU, Window
from pulmonode.models.networks.unet import ALIGNMENT

SHIPPED = Path(__file__).parents[1] / "weights"
FORMAT = 2
_SIDE_MULTIPLE = {"cuda": 64}


class Stage(nn.Module):
    """A network that can be rebuilt from its file alone."""

    name: ClassVar[str]
    config_type: ClassVar[Any]
    batch_size = 16

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config, self.device = config, CPU
        self.window: nn.Module = Window()

    @classmethod
    def build(cls, config: Any) -> Self:
        """The stage in the form that its configuration names."""
        return cls(config)

    def initialise(self) -> None:
        """Set the weights that training starts from."""

    def rate_factor(self, name: str) -> float:
        """How much faster than the rest a parameter learns."""
        return 1

    @classmethod
    def path(cls, folder: Path) -> Path:
        return folder / f"{cls.name}.safetensors"

    @classmethod
    def parse_config(cls, fields: dict[str, Any]) -> Any:
        return cls.config_type(**fields)

    def place(self, device: torch.device) -> Self:
        """Move to a device, channels last, which is the fastest layout for convolutions."""
        for module in self.modules():
            if isinstance(module, nn.Conv2d | nn.Conv3d):
                layout = torch.channels_last if isinstance(module, nn.Conv2d) else torch.channels_last_3d
                module.weight.data = module.weight.data.to(memory_format=layout)
        self.device = device
        return self.to(device)

    def fuse_batch_norm(self) -> Self:
        """Fold each batch norm into the convolution before it. The stage is then for inference only."""
        for layers in [module for module in self.modules() if isinstance(module, nn.Sequential)]:
            for at, (conv, norm) in enumerate(pairwise(list(layers))):
                if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                    layers[at], layers[at + 1] = fuse_conv_bn_eval(conv, norm), nn.Identity()
        return self.place(self.device)

    def optimize_for_inference(self) -> Self:
        """Fold, then go to half precision on a GPU and to 8-bit integers on x86. For stages that only score."""
        self.fuse_batch_norm()
        if self.device.type == "cuda":
            return self.half()
        if self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            self.to_int8()
        return self

    def to_int8(self) -> None:
        """A stage that does not say how stays in floats."""

    def rounded(self, sides: NDArray[np.intp]) -> NDArray[np.intp]:
        """Sides that the network can take. cuDNN plans anew for each shape, so a GPU is given few different ones."""
        multiple = _SIDE_MULTIPLE.get(self.device.type, ALIGNMENT)
        return np.asarray(-(-sides // multiple) * multiple)

    def in_batches(self, work: Callable[[Tensor], Tensor], rows: Tensor) -> NDArray[np.float64]:
        """Answers for any number of rows. On a GPU the last batch is filled up, for the same reason."""
        size, count = self.batch_size, len(rows)
        if self.device.type == "cuda":
            size *= 4
            rows = torch.cat([rows, rows.new_zeros(-count % size, *rows.shape[1:])])
        return torch.cat(list(map(work, torch.split(rows, size))))[:count].cpu().double().numpy()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {key: value.cpu().contiguous() for key, value in self.state_dict().items()}
        header = json.dumps({"format": FORMAT, "config": asdict(self.config)})
        partial = self.path(folder).with_suffix(".partial")
        partial.write_bytes(save(tensors, {"pulmonode": header}))
        partial.replace(self.path(folder))

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        path = cls.path(folder)
        try:
            with safe_open(path, "pt") as file:
                header = json.loads(file.metadata()["pulmonode"])
            if header["format"] > FORMAT:
                raise ModelError(f"{path} was written by a newer release of Pulmonode")
            stage = cls.build(cls.parse_config(header["config"]))
            stage.load_state_dict(load_file(path))
        except (OSError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
            raise ModelError(f"{path} is not a usable {cls.name} model: {error}") from error
        return stage.place(device).eval()


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"device {name!r} is not available: use auto, cpu, cuda or cuda:N") from error
