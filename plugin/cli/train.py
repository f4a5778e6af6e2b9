"""`pulmonode train` and `pulmonode cross-validate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pulmonode.models.config import ModelConfig, StageName
from pulmonode.models.presets import PRESETS, Preset, for_fine_tuning
from pulmonode.plugin.cli.common import Config, Device, console, progress_bars
from pulmonode.plugin.cli.evaluate import DEFAULT_FOLD, DatasetFolder, Fold, compare_models, report_model

if TYPE_CHECKING:
    from pulmonode.models.data.dataset import Dataset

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
    fold: Fold = DEFAULT_FOLD,
    seed: Seed = 0,
    device: Device = "auto",
    mixed_precision: MixedPrecision = None,
    preset: PresetName = Preset.DEFAULT,
) -> None:
    """Train or fine-tune a model on a prepared dataset, holding out one fold of patients."""
    from pulmonode.models.data.dataset import load

    data = load(dataset)
    start_from = _start_from(fine_tune)
    _train(data, out, stage, start_from, config, fold, seed, device, mixed_precision, preset)
    validation = data.split(fold)[1]
    if start_from and not stage and validation.can_be_scored:
        compare_models({"Old model": start_from, "New model": out}, validation, device)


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
        if not data.split(number)[1].can_be_scored:
            raise UserError(f"fold {number} lacks a whole scan or a nodule: name the folds to use with --fold")
    start_from = _start_from(fine_tune)
    for number in folds:
        _train(data, out / f"fold{number}", None, start_from, config, number, seed, device, mixed_precision, preset)
    report_model([(out / f"fold{number}", data.split(number)[1]) for number in folds], device, out)


def _train(
    data: "Dataset",
    out: Path,
    stages: list[StageName] | None,
    start_from: Path | None,
    config: Path | None,
    fold: int,
    seed: int,
    device: str,
    mixed_precision: bool | None,
    preset: Preset,
) -> None:
    from pulmonode.models.networks.stage import pick_device
    from pulmonode.models.training.loop import Run
    from pulmonode.models.training.stages import train_stage
    from pulmonode.plugin.config.toml import checked, read_toml

    defaults = for_fine_tuning(PRESETS[preset]) if start_from else PRESETS[preset]
    settings = checked(ModelConfig, _over(asdict(defaults), read_toml(config)))
    chosen = pick_device(device)
    training, validation = data.split(fold)
    mixed = chosen.type == "cuda" if mixed_precision is None else mixed_precision
    with progress_bars() as progress:
        run = Run(out, chosen, seed, mixed, start_from, training.fingerprint, progress, console().print)
        for name in StageName:
            if not stages or name in stages:
                train_stage(run, name, settings, training, validation)
    console().print(f"Wrote {', '.join(stages or StageName)} to {out}")


def _start_from(fine_tune: str | None) -> Path | None:
    from pulmonode.models.networks.stage import SHIPPED

    if fine_tune is None:
        return None
    return SHIPPED if fine_tune == "shipped" else Path(fine_tune)


def _over(preset: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Each stage's settings from the file, on top of the preset's."""
    return preset | {
        name: preset.get(name, {}) | given if isinstance(given, dict) else given for name, given in changes.items()
    }
