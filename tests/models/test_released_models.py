"""Models and datasets that earlier releases wrote still open. Each fixture has the header that its release wrote."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from pulmonode.models.data import dataset
from pulmonode.models.imaging.sampling import CPU
from pulmonode.models.networks.stage import SHIPPED
from pulmonode.models.pipeline import Pipeline
from pulmonode.models.timing import Timer
from pulmonode.plugin.demo import phantom
from tests.support import ROOT

RELEASED = ROOT / "tests/models/released"


@pytest.mark.parametrize("model_format", [1, 2])
def test_a_released_model_keeps_its_own_type_classifier_and_gains_the_anatomy(model_format, small_chest, tmp_path):
    for name, config in json.loads((RELEASED / "configs.json").read_text()).items():
        weights = load_file((RELEASED if name == "texture" else SHIPPED) / f"{name}.safetensors")
        header = json.dumps({"format": model_format, "config": config})
        save_file(weights, tmp_path / f"{name}.safetensors", {"pulmonode": header})
    shutil.copy(SHIPPED / "calibration.json", tmp_path)
    pipeline = Pipeline.load(tmp_path, CPU)
    nodules = pipeline.nodules(small_chest, pipeline.prepare(small_chest), 0.5, Timer())
    assert [(nodule.measures.type, nodule.measures.spiculated) for nodule in nodules] == [("solid", None)] * len(
        phantom.NODULES
    )
    assert torch.equal(pipeline.texture.net[0].weight, load_file(RELEASED / "texture.safetensors")["net.0.weight"])


def test_a_dataset_of_format_1_opens(tmp_path):
    common = {"format": 1, "series": "1.2", "patient": "P", "fold": 7, "affine": np.eye(4).tolist()}
    items = {
        "scan": {"kind": "scan", "nodules": [[1, 2, 3, 6]], "excluded": []},
        "crop": {"readers": 3, "texture": 1.5},
    }
    for name, fields in items.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(common | {"name": name} | fields))
        np.save(tmp_path / f"{name}.npy", np.zeros((4, 4, 4), np.int16))
    np.save(tmp_path / "crop.mask.npy", np.ones((4, 4, 4), bool))
    data = dataset.load(tmp_path)
    assert data.scans[0].labels.nodules.tolist() == [[1, 2, 3, 6]]
    assert [(crop.type, crop.suspicious, crop.spiculation) for crop in data.outlined] == [("non-solid", False, None)]
