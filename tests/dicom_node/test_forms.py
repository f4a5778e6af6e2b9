"""However a scanner writes a real scan, the findings are those of the clean series."""

from copy import deepcopy

import highdicom as hd
import numpy as np
import pytest
from pydicom import dcmread, uid
from pydicom.encaps import encapsulate, get_frame

from pulmonode.dicom_node.series.pixels import decode, is_lossy
from pulmonode.dicom_node.series.stacks import build_stack, find_fault
from pulmonode.models.imaging.volume import Volume, upright
from tests.dicom_node import forms
from tests.support import (
    NODULES_0003,
    analyze_folder,
    centers,
    dciodvfy_errors,
    nearest_mm,
    program,
    run,
    save,
    study_in,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def read(folder):
    (series,) = study_in(folder)
    stack = build_stack(series)
    pixels = decode(stack)
    assert (find_fault(stack), pixels.fault) == (None, None)
    return stack, upright(Volume(pixels.hu, stack.affine))


@pytest.fixture
def few(_real_images):
    return deepcopy(_real_images[70:82])


@pytest.fixture
def clean(few, tmp_path):
    return read(save(few, tmp_path / "clean"))[1]


@pytest.fixture(scope="module")
def reference(analyzer, _real_images, tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    (summary,) = analyze_folder(analyzer, save(_real_images, folder / "ct"), folder).values()
    return summary.to_dict()


@pytest.mark.parametrize("form", forms.SAME_VOXELS)
def test_these_forms_give_the_same_voxels_at_the_same_place(form, few, clean, tmp_path):
    _, volume = read(save(form(few), tmp_path / "ct"))
    assert np.array_equal(volume.hu, clean.hu)
    assert volume.affine == pytest.approx(clean.affine, abs=1e-3)


@pytest.mark.parametrize(
    "command",
    [
        "dcmconv +ti",
        "dcmconv +tb",
        "dcmconv +td",
        "dcmconv +ti -F",
        "dcmcrle",
        "dcmcjpeg +e1",
        "dcmcjpeg +el",
        "dcmcjpls",
    ],
)
def test_dcmtks_transfer_syntaxes_give_the_same_voxels(command, clean, tmp_path):
    name, *options = command.split()
    (tmp_path / "ct").mkdir()
    for path in (tmp_path / "clean").iterdir():
        run(program(name, "dcmtk"), *options, path, tmp_path / "ct" / path.name)
    stack, volume = read(tmp_path / "ct")
    assert np.array_equal(volume.hu, clean.hu)
    assert not is_lossy(stack)


@pytest.mark.parametrize(
    ("syntax", "options", "error_hu"),
    [(uid.JPEG2000Lossless, {}, 0), (uid.JPEG2000, {"j2k_cr": [4]}, 60), (uid.JPEGLSNearLossless, {"jls_error": 2}, 2)],
)
def test_jpeg_2000_and_lossy_images_are_read_and_loss_is_flagged(syntax, options, error_hu, few, clean, tmp_path):
    for image in few:
        forms.store(image, image.pixel_array.clip(0).astype(np.uint16))
        image.compress(syntax, **options)
    stack, volume = read(save(few, tmp_path / "ct"))
    assert abs(volume.hu - clean.hu).max() <= error_hu
    assert is_lossy(stack) == bool(error_hu)


@pytest.mark.parametrize(
    "damage", [lambda jpeg: jpeg[: len(jpeg) // 2] + b"\xff\xd9", lambda jpeg: jpeg[:2] + b"\0" + jpeg[3:20]]
)
def test_a_damaged_jpeg_is_refused_though_the_codec_may_not_complain(damage, clean, tmp_path):
    path = tmp_path / "clean/IM5"
    run(program("dcmcjpeg", "dcmtk"), "+e1", path, path)
    image = dcmread(path)
    image.PixelData = encapsulate([damage(get_frame(image.PixelData, 0, number_of_frames=1))])
    image.save_as(path)
    assert decode(build_stack(*study_in(path.parent))).fault.reason == "corrupt_pixels"


def test_twelve_bit_lossy_jpeg_is_read_and_flagged(clean, tmp_path):
    (tmp_path / "ct").mkdir()
    for path in (tmp_path / "clean").iterdir():
        run(program("dcmcjpeg", "dcmtk"), "+ee", "+un", path, tmp_path / "ct" / path.name)
    stack, volume = read(tmp_path / "ct")
    assert abs(volume.hu - clean.hu).mean() < 10
    assert is_lossy(stack)


@pytest.mark.parametrize("form", forms.ANALYZED)
def test_these_forms_give_the_same_findings_in_valid_objects(form, real_images, reference, analyzer, tmp_path):
    images = form(real_images)
    (findings,) = analyze_folder(analyzer, save(images, tmp_path / "ct"), tmp_path).values()
    summary = findings.to_dict()
    assert summary["warnings"] == []
    for truth in NODULES_0003:
        ours, clean = (one["nodules"][nearest_mm(centers(one), [truth[:3]]).argmin()] for one in (summary, reference))
        assert ours["center_lps_mm"] == pytest.approx(clean["center_lps_mm"], abs=1.5)
        assert ours["volume_mm3"] == pytest.approx(clean["volume_mm3"], rel=0.15)
        assert ours["side"] == clean["side"]
    folder = tmp_path / summary["series_uid"]
    assert dciodvfy_errors(folder / "sr.dcm") == dciodvfy_errors(folder / "seg.dcm") == []
    assert nearest_mm(NODULES_0003, segment_centers(dcmread(folder / "seg.dcm"), images)).max() < 2


def segment_centers(seg, images):
    """Each segment's centroid, placed through the source frames that it refers to."""
    sources, points = {image.SOPInstanceUID: image for image in images}, {}
    for group, mask in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
        (reference,) = group.DerivationImageSequence[0].SourceImageSequence
        source = sources[reference.ReferencedSOPInstanceUID]
        holder = source
        if "ReferencedFrameNumber" in reference:
            holder = source.PerFrameFunctionalGroupsSequence[reference.ReferencedFrameNumber - 1].PlanePositionSequence[
                0
            ]
        shared = seg.SharedFunctionalGroupsSequence[0]
        to_lps = hd.spatial.PixelToReferenceTransformer(
            image_position=holder.ImagePositionPatient,
            image_orientation=shared.PlaneOrientationSequence[0].ImageOrientationPatient,
            pixel_spacing=shared.PixelMeasuresSequence[0].PixelSpacing,
        )
        number = group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        points.setdefault(number, []).append(to_lps(np.argwhere(mask)[:, ::-1]))
    return [np.vstack(parts).mean(axis=0) for parts in points.values()]
