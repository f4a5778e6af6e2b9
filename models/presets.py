"""Whole configurations by name. `paper` is the two source papers' networks and schedules, as far as they say."""

from dataclasses import fields, replace
from enum import StrEnum

from pulmonode.models.config import AcnnConfig, DetectorConfig, FilterConfig, MemberConfig, ModelConfig


class Preset(StrEnum):
    DEFAULT = "default"
    PAPER = "paper"


_FINE_TUNING_SHARE = 0.1
_POOL = (0, 2)
_TABLE_1 = {
    32: ((20, 5), _POOL, (50, 5)),
    64: ((20, 5), _POOL, (50, 5), _POOL, (100, 4)),
    96: ((20, 5), _POOL, (50, 5), _POOL, (100, 5), _POOL, (100, 5)),
}

# The steps are the papers' epochs at their numbers of samples.
PRESETS = {
    Preset.DEFAULT: ModelConfig(),
    Preset.PAPER: ModelConfig(
        slice_filter=FilterConfig(
            network="alexnet",
            pretrained="imagenet",
            optimizer="sgd",
            learning_rate=0.001,
            weight_decay=0.0001,
            steps=3500,
            batch=128,
        ),
        detector=DetectorConfig(
            network="faster_rcnn",
            pretrained="imagenet",
            optimizer="sgd",
            learning_rate=0.0001,
            weight_decay=0.0001,
            rate_drops=4,
            steps=593_000,
            batch=1,
        ),
        acnn=AcnnConfig(
            members=tuple(
                MemberConfig(field_mm=48, size=size, layers=layers, padded=False, batch_norm=False)
                for size, layers in _TABLE_1.items()
            ),
            as_published=True,
            unsharp=0.5,
            boost_rate=1,
            optimizer="sgd",
            learning_rate=0.001,
            weight_decay=0.0005,
            steps=250_000,
        ),
    ),
}


def for_fine_tuning(config: ModelConfig) -> ModelConfig:
    """A tenth of each stage's steps, at a tenth of its rate, so that a small dataset does not undo what was learned."""
    stages = {}
    for stage in fields(config):
        schedule = getattr(config, stage.name)
        steps = max(round(schedule.steps * _FINE_TUNING_SHARE), 1)
        stages[stage.name] = replace(schedule, steps=steps, learning_rate=schedule.learning_rate * _FINE_TUNING_SHARE)
    stages["detector"] = replace(stages["detector"], mining_rounds=1)
    return ModelConfig(**stages)
