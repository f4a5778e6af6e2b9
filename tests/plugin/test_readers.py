"""A cohort's next scans are read while the current one is analysed."""

import tempfile
import zipfile
from contextlib import closing

import numpy as np
import pytest
import SimpleITK as sitk

from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import build_stack
from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.analysis import readers
from pulmonode.plugin.analysis.inputs import Input
from pulmonode.plugin.analysis.inventory import Inventory
from pulmonode.plugin.demo import phantom
from tests.support import save, wait_for

STUDIES = 6
SLICES = 8
AFFINE = np.array([[0, 0, 2, 0], [0, 2, 0, 0], [3, 0, 0, 0], [0, 0, 0, 1]])


@pytest.fixture
def cohort(tmp_path):
    """A zip of studies whose every pixel is the study's number."""
    with zipfile.ZipFile(tmp_path / "cohort.zip", "w") as archive:
        for number in range(STUDIES):
            images = phantom.slices(Volume(np.full((SLICES, 16, 16), -1000 + number, np.int16), AFFINE))
            for image in images:
                image.PatientID = str(number)
            for path in save(images, tmp_path / str(number)).iterdir():
                archive.write(path, path.relative_to(tmp_path))
    return Inventory([tmp_path / "cohort.zip"], lambda folder: False)


@pytest.mark.parametrize("count", [1, 4])
def test_studies_come_in_order_with_their_own_pixels_decoded_ahead(cohort, monkeypatch, count):
    decoded = []
    decode_ahead = readers.decode_ahead
    monkeypatch.setattr(readers, "decode_ahead", lambda frame: decoded.append(decode_ahead(frame)))
    numbers = []
    for _, read in readers.StudyReader(cohort, count).studies():
        (series,) = read.series
        assert all(bool(image.decoded) == bool(numbers) for image in series.images)
        numbers += np.unique(decode(build_stack(series)).hu + 1000).tolist()
        assert not any(image.decoded for image in series.images)
        expected = SLICES * min(len(numbers) - 1 + count, STUDIES - 1)
        wait_for(lambda expected=expected: len(decoded) == expected)
    assert numbers == list(range(STUDIES))


def test_a_run_that_is_stopped_leaves_nothing_unpacked(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with closing(readers.StudyReader(cohort, 4).studies()) as studies:
        next(studies)
        wait_for(lambda: len(list(tmp_path.glob("pulmonode-*"))) == 5)
    assert not list(tmp_path.glob("pulmonode-*"))


def test_a_volume_is_its_own_whichever_were_passed_over(tmp_path):
    files = [Input(tmp_path / f"{number}.nii.gz") for number in range(STUDIES)]
    for number, file in enumerate(files):
        sitk.WriteImage(sitk.GetImageFromArray(np.full((SLICES, 16, 16), number, np.int16)), file.path)
    with closing(readers.VolumeReader(files, 2)) as reader:
        assert [reader.read(files[number])[0, 0, 0] for number in (0, 1, 5)] == [0, 1, 5]
