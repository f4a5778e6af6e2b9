"""Train the stages of a model, each into its own file."""

import shutil
from typing import Any, TypeVar

import torch

from pulmonode.models.config import ModelConfig, StageName
from pulmonode.models.data.dataset import Dataset
from pulmonode.models.errors import DataError, ModelError
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.anatomy import Anatomy
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.density_texture import DensityTexture
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.finder import Finder
from pulmonode.models.networks.forms import build_stage, load_stage
from pulmonode.models.networks.segmenter import Segmenter
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import SHIPPED, Stage
from pulmonode.models.networks.texture import Texture
from pulmonode.models.training import acnn, anatomy, detector, outlines, slice_filter, slices
from pulmonode.models.training.calibration import TOO_FEW, calibrate, can_calibrate
from pulmonode.models.training.loop import Run

S = TypeVar("S", bound=Stage)

_COPIED: dict[StageName, type[Stage]] = {
    StageName.ANATOMY: Anatomy,
    StageName.SEGMENTER: Segmenter,
    StageName.TEXTURE: Texture,
}


def train_stage(run: Run, name: StageName, config: ModelConfig, training: Dataset, validation: Dataset) -> None:
    torch.manual_seed(run.seed)
    if not validation.cases:
        raise DataError("no patient is in the validation fold: choose another --fold")
    trained: Any
    match name:
        case StageName.DETECTOR if config.detector.network == "faster_rcnn":
            trained = _start(run, build_stage(Detector, config.detector))
            slices.train_detector(run, trained, slices.positives(training), slices.negatives(training.scans))
        case StageName.SLICE_FILTER if config.slice_filter.network == "alexnet":
            trained = _start(run, build_stage(SliceFilter, config.slice_filter))
            slices.train_filter(run, trained, slices.positives(training), slices.negatives(training.scans))
        case StageName.ANATOMY if training.anatomy:
            trained = _start(run, Anatomy(config.anatomy))
            anatomy.train(run, trained, training)
        case StageName.DETECTOR:
            trained = _start(run, Detector(config.detector))
            detector.train(run, trained, training)
        case StageName.SLICE_FILTER:
            trained = _start(run, SliceFilter(config.slice_filter))
            slice_filter.train(run, trained, training, validation)
        case StageName.ACNN:
            trained = _start(run, Acnn(config.acnn))
            acnn.train(run, trained, load_stage(Detector, run.out, run.device), training)
        case StageName.SEGMENTER if training.outlined_in_context():
            trained = _start(run, Segmenter(config.segmenter))
            outlines.train_segmenter(run, trained, training)
        case StageName.TEXTURE if training.outlined:
            trained = _start(run, Texture(config.texture))
            outlines.train_texture(run, trained, training)
        case StageName.ANATOMY | StageName.SEGMENTER | StageName.TEXTURE:
            _copy(run, _COPIED[name])
            return
        case StageName.CALIBRATION if run.start_from and not can_calibrate(validation):
            run.note(f"The calibration and threshold are the old model's: {TOO_FEW}.")
            trained = Calibration.load(run.start_from)
        case StageName.CALIBRATION:
            if not can_calibrate(validation):
                run.note(f"The calibration and threshold are unreliable: {TOO_FEW}.")
            trained = calibrate(Finder.load(run.out, run.device, Calibration()), validation, run.progress)
    trained.save(run.out)


def _copy(run: Run, stage: type[Stage]) -> None:
    """Keep a stage that the dataset has no labels for."""
    run.note(f"The {stage.name} stage is copied, as the dataset has no labels for it.")
    run.out.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(stage.source(run.start_from or SHIPPED), stage.path(run.out))


def _start(run: Run, stage: S) -> S:
    if run.start_from:
        start = load_stage(type(stage), run.start_from, run.device)
        if isinstance(start, DensityTexture):  # It has no weights to give to the CNN that took its place.
            start = stage.load(SHIPPED, run.device)
        try:
            stage.load_state_dict(start.state_dict())
        except RuntimeError as error:
            raise ModelError(
                f"the {stage.name} in {run.start_from} has another shape than the one configured"
            ) from error
    else:
        stage.initialise()
    return stage.place(run.device)
