"""The Python API, as its page in the manual shows it."""

import json
import re
import sys
from pathlib import Path

import pytest
import SimpleITK as sitk

import pulmonode
from tests.support import ROOT, run, save

UNTOUCHED = """
import ctypes, gc, logging, os, sys, warnings
import pulmonode
assert not {"torch", "numpy", "pydantic", "pydicom"} & set(sys.modules)
import numpy, torch, pydicom

def state():
    loggers = map(logging.getLogger, [None, "pulmonode", "pydicom", "highdicom"])
    return {
        "logging": [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "torch": (torch.get_num_threads(), torch.is_grad_enabled(), torch.get_rng_state().tolist()),
        "files": sorted(os.listdir()),
    }

before = state()
(findings,) = pulmonode.analyze("ct", device="cpu")
assert findings.nodules
assert not [name for name, value in state().items() if value != before[name]]
assert "pulmonode.plugin.service.malloc_tuning" not in sys.modules
"""


@pytest.fixture(scope="module")
def api():
    return pulmonode.Analyzer(device="cpu")


def test_the_manuals_examples_run(tmp_path, new_study, monkeypatch, capsys):
    save(new_study(PatientID="P1"), tmp_path / "scans/a")
    gapped = new_study(PatientID="P2")
    save(gapped[:20] + gapped[22:], tmp_path / "scans/b")
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path / "scans/a"))
    sitk.WriteImage(sitk.ReadImage(files), tmp_path / "chest.nii.gz")
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
        exec(example, names)
    printed = capsys.readouterr().out
    assert "P1 1 solid" in printed
    assert f"{tmp_path / 'scans/b'} was not analysed" in printed
    assert {row["patient_id"] for row in names["rows"]} == {"P1"}
    assert len(list(tmp_path.glob("results/*/pdf.dcm"))) == 2
    assert names["labels"][names["voxels"][0]] == 1
    assert names["findings"].nodules[0].center_lps_mm == pytest.approx(names["rows"][0]["center_lps_mm"], abs=0.1)


@pytest.mark.filterwarnings("ignore")
def test_it_is_silent_and_leaves_the_process_as_it_was(tmp_path, new_study):
    save(new_study(PatientID="X" * 80, StudyDescription="y" * 99), tmp_path / "ct")  # pydicom warns of these.
    done = run(sys.executable, "-P", "-c", UNTOUCHED, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("", "")


def test_the_attributes_are_the_fields_of_findings_json(api, tmp_path, new_study):
    files = sorted(save(new_study(), tmp_path / "ct").iterdir())
    (findings,) = api.analyze(map(str, files), out=tmp_path / "out")
    written = json.loads((tmp_path / "out" / findings.series_uid / "findings.json").read_text())
    assert written == findings.to_dict()
    assert written.keys() == vars(findings).keys()
    assert written["nodules"][0].keys() == vars(findings.nodules[0]).keys()
    assert (findings.model_version, findings.min_score) == (api.model_version, api.min_score)


def test_findings_json_of_an_earlier_release_reads_whole():
    def kept(old, new):
        if isinstance(old, dict):
            return all(kept(value, new[key]) for key, value in old.items())
        return all(kept(*pair) for pair in zip(old, new, strict=True)) if isinstance(old, list) else old == new

    text = (Path(__file__).parent / "released/findings-0.2.0.json").read_text()
    assert kept(json.loads(text), pulmonode.Findings.from_json(text).to_dict())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_score": 2}, "min_score"),
        ({"device": "abacus"}, "abacus"),
        ({"model": "none"}, "none"),
        ({"objects": "x"}, "objects"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(pulmonode.UserError, match=message):
        pulmonode.Analyzer(**options)


def test_an_image_that_is_no_chest_has_a_reason_and_leaves_no_old_label_map(api, tmp_path):
    (tmp_path / "labels.nii.gz").touch()
    (findings,) = api.analyze(sitk.Image(64, 64, sitk.sitkInt16), out=tmp_path)
    assert (findings.status, findings.reason, findings.source) == ("skipped", "not_a_volume", None)
    assert [path.name for path in tmp_path.iterdir()] == ["findings.json"]


def test_a_path_without_ct_is_an_error(api, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        api.analyze(tmp_path / "nowhere")
    with pytest.raises(pulmonode.UserError, match="no CT"):
        api.analyze(tmp_path)
