"""`pulmonode train` and `pulmonode cross-validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from pulmonode.models.config import ModelConfig, StageName
from pulmonode.models.presets import PRESETS, Preset
from pulmonode.plugin.cli.common import Config, Device, console, progress_bars
from pulmonode.plugin.cli.evaluate import DatasetFolder, Fold, report_model

Out = Annotated[Path, typer.Option(file_okay=False, help="The folder to write. A stopped run resumes from it.")]
FineTune = Annotated[str | None, typer.Option(help="Start from this model folder, or from 'shipped'.")]
PresetName = Annotated[
    Preset, typer.Option(help="The configuration that --config changes. paper is the published networks.")
]
Seed = Annotated[int, typer.Option(min=0)]
MixedPrecision = Annotated[
    bool | None, typer.Option(help="Compute in bfloat16. The default is on for a GPU; recent CPUs gain from it too.")
]


def train(
    dataset: DatasetFolder,
    out: Out,
    stage: Annotated[list[StageName] | None, typer.Option(help="Train only this stage. May be repeated.")] = None,
    fine_tune: FineTune = None,
    config: Config = None,
    fold: Fold = 7,
    seed: Seed = 0,
    device: Device = "auto",
    mixed_precision: MixedPrecision = None,
    preset: PresetName = Preset.DEFAULT,
) -> None:
    """Train or fine-tune a model on a prepared dataset, holding out one fold of patients."""
    from pulmonode.models.data.dataset import load
    from pulmonode.models.networks.stage import SHIPPED, pick_device
    from pulmonode.models.training.loop import Run
    from pulmonode.models.training.stages import train_stage
    from pulmonode.plugin.config.toml import checked, read_toml

    settings, chosen = checked(ModelConfig, _over(asdict(PRESETS[preset]), read_toml(config))), pick_device(device)
    training, validation = load(dataset).split(fold)
    start_from = None if fine_tune is None else SHIPPED if fine_tune == "shipped" else Path(fine_tune)
    mixed = chosen.type == "cuda" if mixed_precision is None else mixed_precision
    with progress_bars() as progress:
        run = Run(out, chosen, seed, mixed, start_from, training.fingerprint, progress)
        for name in StageName:
            if not stage or name in stage:
                train_stage(run, name, settings, training, validation)
    console().print(f"Wrote {', '.join(stage or StageName)} to {out}")


def cross_validate(
    dataset: DatasetFolder,
    out: Out,
    fold: Annotated[list[int] | None, typer.Option(min=0, max=9, help="Only this fold. May be repeated.")] = None,
    fine_tune: FineTune = None,
    config: Config = None,
    seed: Seed = 0,
    device: Device = "auto",
    mixed_precision: MixedPrecision = None,
    preset: PresetName = Preset.DEFAULT,
) -> None:
    """Train a model for each fold of patients, and score all the held-out patients together."""
    from pulmonode.models.data.dataset import load
    from pulmonode.plugin.config.errors import UserError

    data = load(dataset)
    folds = fold or sorted({scan.fold for scan in data.scans if scan.fold >= 0})
    for number in folds:
        validation = data.split(number)[1]
        if not validation.scans or not any(len(case.labels.nodules) for case in validation.cases):
            raise UserError(f"fold {number} lacks a whole scan or a nodule: name the folds to use with --fold")
    for number in folds:
        train(dataset, out / f"fold{number}", None, fine_tune, config, number, seed, device, mixed_precision, preset)
    report_model(dataset, {number: out / f"fold{number}" for number in folds}, device, out)


def _over(preset: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Each stage's settings from the file, on top of the preset's."""
    return preset | {
        name: preset.get(name, {}) | own if isinstance(own, dict) else own for name, own in changes.items()
    }
