"""The training loop that every stage shares: seeded, resumable, in mixed precision where asked."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from pulmonode.models.config import Schedule
from pulmonode.models.errors import DataError
from pulmonode.models.networks.stage import Stage
from pulmonode.models.timing import Progress

_CHECKPOINT_STEPS = 200
_WARM_UP_STEPS = 100
_MOMENTUM = 0.9


@dataclass(frozen=True)
class Run:
    out: Path
    device: torch.device
    seed: int = 0
    mixed_precision: bool = False
    start_from: Path | None = None
    data_fingerprint: str = ""
    progress: Progress = lambda what, done, total: None
    note: Callable[[str], None] = lambda text: None

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed_precision)

    def checkpoint(self, name: str) -> Path:
        return self.out / "checkpoints" / f"{name}.pt"


def fit(
    run: Run,
    name: str,
    net: nn.Module,
    schedule: Schedule,
    loss_at: Callable[[int, Generator], Tensor],
    memory: dict[str, Any] | None = None,
) -> None:
    """Train by the schedule. `memory` is the caller's state, kept in the checkpoint.

    Each step seeds itself, so a run that was stopped and resumed equals one that never was.
    """
    memory = {} if memory is None else memory
    optimizer = _optimizer(net, schedule)
    path = run.checkpoint(name)
    recipe = f"{schedule.recipe} {run.seed} {run.data_fingerprint}"
    done = 0
    if path.exists():
        saved = torch.load(path, map_location="cpu")
        if saved["recipe"] != recipe:
            raise DataError(f"{path} belongs to a run with other settings or data: delete it, or choose another --out")
        net.load_state_dict(saved["net"])
        optimizer.load_state_dict(saved["optimizer"])
        memory.update(saved["memory"])
        done = saved["done"]
    for step in range(done, schedule.steps):
        rng = np.random.default_rng([run.seed, step, *name.encode()])
        torch.manual_seed(rng.integers(2**31))
        ramp = min((step + 1) / _WARM_UP_STEPS, _share_of_rate(schedule, step))
        for group in optimizer.param_groups:
            group["lr"] = schedule.learning_rate * ramp * group.get("factor", 1)
        net.train()
        optimizer.zero_grad()
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):  # Every step has the same shapes.
            torch.autograd.backward(loss_at(step, rng))
        nn.utils.clip_grad_norm_(net.parameters(), 5.0)
        optimizer.step()
        if (step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == schedule.steps:
            path.parent.mkdir(parents=True, exist_ok=True)
            state = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "memory": memory}
            torch.save(state | {"recipe": recipe, "done": step + 1}, path.with_suffix(".partial"))
            path.with_suffix(".partial").replace(path)
        run.progress(name, step + 1, schedule.steps)
    net.eval()


def _optimizer(net: nn.Module, schedule: Schedule) -> torch.optim.Optimizer:
    """Biases and norms do not decay."""
    sets: dict[tuple[bool, float], list[nn.Parameter]] = defaultdict(list)
    for name, parameter in net.named_parameters():
        sets[parameter.ndim > 1, net.rate_factor(name) if isinstance(net, Stage) else 1].append(parameter)
    groups = [
        {"params": parameters, "weight_decay": schedule.weight_decay if decays else 0, "factor": factor}
        for (decays, factor), parameters in sets.items()
    ]
    return (
        torch.optim.SGD(groups, momentum=_MOMENTUM, fused=True)
        if schedule.optimizer == "sgd"
        else torch.optim.AdamW(groups, fused=True)
    )


def _share_of_rate(schedule: Schedule, step: int) -> float:
    if schedule.optimizer == "sgd":
        return float(0.1 ** (step * (schedule.rate_drops + 1) // schedule.steps))
    return (1 + math.cos(math.pi * step / schedule.steps)) / 2
