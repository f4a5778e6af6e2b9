"""Weights on disk: one safetensors file for each stage, with its configuration inside."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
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
from pulmonode.models.networks import int8
from pulmonode.models.networks.unet import ALIGNMENT
from pulmonode.schema.arithmetic import Arithmetic

SHIPPED = Path(__file__).parents[1] / "weights"
FORMAT = 3
_SIDE_MULTIPLE = {"cuda": 64}
_RANGES = "int8_ranges."


class Stage(nn.Module):
    """A network that can be rebuilt from its file alone."""

    name: ClassVar[str]
    config_type: ClassVar[Any]
    batch_size = 16

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.device = CPU
        self.window: nn.Module = Window()
        self.arithmetic: Arithmetic = "float32"
        self._stored_ranges: dict[str, Tensor] = {}

    def initialise(self) -> None:
        """Set the weights that training starts from."""

    def rate_factor(self, name: str) -> float:
        """How much faster than the rest a parameter learns."""
        return 1

    @classmethod
    def path(cls, folder: Path) -> Path:
        return folder / f"{cls.name}.safetensors"

    @classmethod
    def source(cls, folder: Path) -> Path:
        """The file that holds this stage of the model in a folder."""
        return cls.path(folder)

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
            for index, (conv, norm) in enumerate(pairwise(list(layers))):
                if isinstance(conv, nn.Conv2d | nn.Conv3d) and isinstance(norm, nn.BatchNorm2d | nn.BatchNorm3d):
                    layers[index] = fuse_conv_bn_eval(conv, norm)
                    layers[index + 1] = nn.Identity()
        return self.place(self.device)

    def optimize_for_inference(self) -> Self:
        """Fold, then go to half precision on a GPU and to 8-bit integers on x86. For stages that only score."""
        self.fuse_batch_norm()
        if self.device.type == "cuda":
            self.half()
            self.arithmetic = "float16"
        elif self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            ranges = self._stored_ranges or int8.measure(self, self.read_probe)  # Formats 1 and 2 have none stored.
            if ranges:
                self.to_int8({self.get_submodule(name): limits for name, limits in ranges.items()})
                self.arithmetic = "int8"
        return self

    def read_probe(self) -> None:
        """Run on `int8.probe()`. A stage that does not stays in floats."""

    def to_int8(self, ranges: int8.Ranges) -> None:
        """Convert the layers that `read_probe` ran."""

    def rounded(self, sides: NDArray[np.intp]) -> NDArray[np.intp]:
        """Sides that the network can take. cuDNN plans anew for each shape, so a GPU is given few different ones."""
        multiple = _SIDE_MULTIPLE.get(self.device.type, ALIGNMENT)
        return np.asarray(-(-sides // multiple) * multiple)

    def in_batches(self, work: Callable[[Tensor], Tensor], rows: Tensor) -> NDArray[np.float64]:
        """Answers for any number of rows. On a GPU the last batch is filled up, for the same reason."""
        size = self.batch_size
        count = len(rows)
        if self.device.type == "cuda":
            size *= 4
            rows = torch.cat([rows, rows.new_zeros(-count % size, *rows.shape[1:])])
        return torch.cat(list(map(work, torch.split(rows, size))))[:count].cpu().double().numpy()

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tensors = {key: value.cpu().contiguous() for key, value in self.state_dict().items()}
        fused = deepcopy(self).place(CPU).eval().fuse_batch_norm()
        tensors |= {_RANGES + name: limits for name, limits in int8.measure(fused, fused.read_probe).items()}
        header = json.dumps({"format": FORMAT, "config": asdict(self.config)})
        partial = self.path(folder).with_suffix(".partial")
        partial.write_bytes(save(tensors, {"pulmonode": header}))
        partial.replace(self.path(folder))

    @classmethod
    def header(cls, folder: Path) -> dict[str, Any]:
        """The `format` and `config` of this stage's file."""
        with cls._reading(folder) as path, safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["pulmonode"])
            if header["format"] > FORMAT:
                raise ModelError(f"{path} was written by a newer release of Pulmonode")
            return {"format": header["format"], "config": header["config"]}

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        with cls._reading(folder) as path:
            stage = cls(cls.parse_config(cls.header(folder)["config"]))
            tensors = load_file(path)
            for key in [key for key in tensors if key.startswith(_RANGES)]:
                stage._stored_ranges[key.removeprefix(_RANGES)] = tensors.pop(key)
            stage.load_state_dict(tensors)
        return stage.place(device).eval()

    @classmethod
    @contextmanager
    def _reading(cls, folder: Path) -> Iterator[Path]:
        path = cls.source(folder)
        try:
            yield path
        except (OSError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
            raise ModelError(f"{path} is not a usable {cls.name} model: {error}") from error


def pick_device(name: str) -> torch.device:
    """`auto` is CUDA where there is one, and else the CPU."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"device {name!r} is not available: use auto, cpu, cuda or cuda:N") from error
