"""Train the stages of a model, each into its own file."""

from typing import Any, TypeVar

import torch

from pulmonode.models.config import ModelConfig, StageName
from pulmonode.models.data.dataset import Dataset
from pulmonode.models.errors import DataError, ModelError
from pulmonode.models.evaluation.run import run_trial
from pulmonode.models.networks.acnn import Acnn
from pulmonode.models.networks.calibration import Calibration
from pulmonode.models.networks.detector import Detector
from pulmonode.models.networks.segmenter import Segmenter
from pulmonode.models.networks.slice_filter import SliceFilter
from pulmonode.models.networks.stage import SHIPPED, Stage
from pulmonode.models.networks.texture import Texture
from pulmonode.models.pipeline import load_finder
from pulmonode.models.training import acnn, detector, outlines, slice_filter, slices
from pulmonode.models.training.calibration import calibrate
from pulmonode.models.training.loop import Run

S = TypeVar("S", bound=Stage)


def train_stage(run: Run, name: StageName, config: ModelConfig, training: Dataset, validation: Dataset) -> None:
    torch.manual_seed(run.seed)
    if not validation.cases:
        raise DataError("no patient is in the validation fold: choose another --fold")
    trained: Any
    match name:
        case StageName.DETECTOR if config.detector.network == "faster_rcnn":
            trained = _start(run, Detector.build(config.detector))
            slices.train_detector(run, trained, slices.positives(training), slices.negatives(training.scans))
        case StageName.SLICE_FILTER if config.slice_filter.network == "alexnet":
            trained = _start(run, SliceFilter.build(config.slice_filter))
            slices.train_filter(run, trained, slices.positives(training), slices.negatives(training.scans))
        case StageName.DETECTOR:
            detector.train(run, trained := _start(run, Detector(config.detector)), training)
        case StageName.SLICE_FILTER:
            slice_filter.train(run, trained := _start(run, SliceFilter(config.slice_filter)), training, validation)
        case StageName.ACNN:
            acnn.train(run, trained := _start(run, Acnn(config.acnn)), Detector.load(run.out, run.device), training)
        case StageName.SEGMENTER if training.outlined_in_context():
            outlines.train_segmenter(run, trained := _start(run, Segmenter(config.segmenter)), training)
        case StageName.TEXTURE if training.outlined:
            outlines.train_texture(run, trained := _start(run, Texture(config.texture)), training)
        case StageName.SEGMENTER | StageName.TEXTURE:
            run.progress(f"{name}: copied, as the dataset has no outlines", 1, 1)
            trained = (Segmenter if name is StageName.SEGMENTER else Texture).load(
                run.start_from or SHIPPED, run.device
            )
        case StageName.CALIBRATION:
            trained = calibrate(run_trial(load_finder(run.out, run.device, Calibration()), validation, run.progress))
    trained.save(run.out)


def _start(run: Run, stage: S) -> S:
    if run.start_from:
        try:
            stage.load_state_dict(stage.load(run.start_from, run.device).state_dict())
        except RuntimeError as error:
            raise ModelError(
                f"the {stage.name} in {run.start_from} has another shape than the one configured"
            ) from error
    else:
        stage.initialise()
    return stage.place(run.device)
