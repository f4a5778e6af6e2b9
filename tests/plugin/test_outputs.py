"""Key images, the presentation state and the PDF, judged by dicom3tools, DCMTK and Poppler."""

import re
from contextlib import closing

import numpy as np
import pytest
from pydicom import dcmread
from scipy import ndimage
from scipy.spatial.distance import pdist

from pulmonode.models.imaging.volume import Volume
from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs
from pulmonode.plugin.export import key_images, overlays
from pulmonode.plugin.export.mpr import MprView, Plane
from pulmonode.schema.edits import Callipers
from pulmonode.schema.outputs import Output
from pulmonode.schema.segment import Segment
from tests.desk import Desk, received
from tests.plugin.test_guidance import nodule
from tests.site import Site
from tests.support import comments, dciodvfy_errors, program, run, save


def pdf_text(document, folder):
    (folder / "report.pdf").write_bytes(document.EncapsulatedDocument)
    text = run(program("pdftotext", "poppler-utils"), "-layout", folder / "report.pdf", "-").stdout
    assert text.count("\f") == 1
    return text


@pytest.fixture
def drawn(monkeypatch):
    """Every text that is drawn on a key image's sheet."""
    texts, draw = [], key_images.ImageDraw.ImageDraw.text
    monkeypatch.setattr(
        key_images.ImageDraw.ImageDraw,
        "text",
        lambda self, at, text, *more, **named: (texts.append(text), draw(self, at, text, *more, **named)),
    )
    return texts


def test_every_form_is_valid_follows_a_review_and_goes_where_it_is_wanted(
    tmp_path, analyzer, chest_images, pacs, drawn
):
    for number, image in enumerate(chest_images):
        image.update({"SpecificCharacterSet": "ISO_IR 192", "PatientName": "<b>Müller&^Jörg"})
        if number % 2:  # A rescale that differs from slice to slice.
            image.PixelData, image.RescaleIntercept = (image.pixel_array + 1000).tobytes(), -1000
    with closing(StandInPacs(tmp_path / "plain")) as plain:
        picky = {"address": pacs.destination, "objects": ["gsps", "pdf"], "reject_replaced": True}
        site = Site(tmp_path, analyzer, send_to=plain.destination, destinations=[picky])
        study, reader = site.receive(chest_images), site.user("ada", Role.READER)
        first = {dcmread(path).SOPInstanceUID for path in pacs.folder.iterdir()}
        assert sorted(path.name[:2] for path in plain.folder.iterdir()) == ["OT"] * 4 + ["SE", "SR"]
        drawn.clear()
        reader.submit(f"/studies/{study}/review", seen=1, n1="accept", n2="reject", n3="accept")
        site.work()
    assert sorted(path.name[:2] for path in pacs.folder.iterdir()) == ["DO", "DO", "KO", "PR", "PR"]
    objects = site.objects(study)
    assert {one.value for one in objects["ko"].iterall() if one.keyword == "ReferencedSOPInstanceUID"} == first
    assert {name: dciodvfy_errors(one.filename) for name, one in objects.items()} == {name: [] for name in objects}

    stamp = "Revision 2, replaces 1, reviewed: unverified research output, not for diagnosis"
    assert drawn.count(stamp) == 3
    assert [text[:8] for text in drawn if text.startswith("Nodule")] == ["Nodule 1", "Nodule 3"] * 2
    assert not any("ller" in text for text in drawn)
    ring = np.argwhere((objects["key1"].pixel_array[36:540, :504] == (255, 196, 0)).all(axis=2))
    assert (np.median(ring, axis=0)[::-1] - 252) * 340 / 504 == pytest.approx(
        phantom.NODULES[0].center_lps_mm[:2], abs=6
    )
    text = pdf_text(objects["pdf"], tmp_path)
    assert (
        all(words in text for words in (stamp, "<b>Müller&, Jörg", "Reviewed by ada", "Nodule 3"))
        and "Nodule 2" not in text
    )
    lines = reader.get(f"/api/v1/studies/{study}", headers=reader.bearer).json()["report"].splitlines()
    assert re.match(r"Nodule 1\. Right .*, series \d+, image \d+: solid, \d+ x \d+ mm, \d+ mm3\.", lines[1])
    assert all(line in comments(objects["sr"]) for line in lines)
    assert lines[1].removeprefix("Nodule 1. ") in " ".join(text.split())

    state, sources = objects["gsps"], {image.SOPInstanceUID: image for image in chest_images}
    notice, *annotations = state.GraphicAnnotationSequence
    assert notice.TextObjectSequence[0].UnformattedTextValue == stamp
    own = [one for one in annotations if one.GraphicObjectSequence[0].TrackingID == "Nodule 1"]
    for annotation in own[len(own) // 2 - 1 :][:2]:
        source = sources[annotation.ReferencedImageSequence[0].ReferencedSOPInstanceUID]
        (path,) = save([source], tmp_path / source.SOPInstanceUID).iterdir()
        run(program("dcmp2pgm", "dcmtk"), "-p", state.filename, path, tmp_path / "shown.pgm")
        gray = np.frombuffer((tmp_path / "shown.pgm").read_bytes()[-256 * 256 :], np.uint8).reshape(256, 256)
        column, row = np.reshape(annotation.GraphicObjectSequence[0].GraphicData, (-1, 2)).mean(axis=0).astype(int)
        assert gray[row, [column, column + 12]].tolist() == pytest.approx([236, 83], abs=12)


@pytest.mark.parametrize("flip", [1, -1])
def test_a_small_nodule_is_shown_bare_and_its_callipers_and_scale_are_true(flip):
    """An oblique ellipsoid of 6 x 4 mm, on oblong pixels, scanned either way up."""
    affine = np.array([[0, 0, 0.3 * flip, 0], [0, 0.4, 0, 0], [flip, 0, 0, 0], [0, 0, 0, 1.0]])
    z, y, x = (np.indices((40, 120, 160)).T - (20, 50, 70)).T * np.array([1, 0.4, 0.3])[:, None, None, None]
    inside = ((x + y) / 2**0.5 / 3) ** 2 + ((x - y) / 2**0.5 / 2) ** 2 + (z / 2.5) ** 2 < 1
    (box,) = ndimage.find_objects(inside.astype(int))
    volume = Volume(np.where(inside, 40, -900).astype(np.int16), affine)
    view = MprView(volume, [nodule("solid", 5)], {1: Segment(box, inside[box], 20)})

    long_line, short_line = (np.diff(line, axis=0)[0] * view.pixel_mm(Plane.AXIAL) for line in view.callipers(0))
    assert np.linalg.norm([long_line, short_line], axis=1) == pytest.approx([6, 4], abs=0.4)
    assert long_line @ short_line == pytest.approx(0, abs=1e-6)
    middle = np.s_[100:150, 100:150]
    for plane in (Plane.AXIAL, Plane.CORONAL):
        bare = np.asarray(overlays.detail(view, 0, plane, 250, marked=False)).astype(int)
        assert np.ptp(bare[middle], axis=2).max() == 0 and bare[125, 125, 0] > 200
    marked = np.asarray(overlays.detail(view, 0, Plane.AXIAL, 250, marked=True))
    callipers = np.argwhere((marked == (255, 64, 200)).all(axis=2))
    assert callipers.mean(axis=0) == pytest.approx([125, 125], abs=2)
    drawn = Callipers(((0, 0, 0), (3 * flip, 0, 0)), ((0, 0, 0), (0, 4, 0)))
    redrawn = MprView(volume, [nodule("solid", 5, callipers=drawn)], {1: Segment(box, inside[box], 20)})
    assert abs(np.diff(redrawn.callipers(0), axis=1)).ravel() == pytest.approx([10, 0, 0, 10])
    bar_pixels = (marked[241, :, 0] == 255).sum()
    assert 10 * pdist(callipers).max() / bar_pixels == pytest.approx(np.linalg.norm(long_line), abs=0.3)


def test_a_result_that_was_held_is_not_named_as_replaced(tmp_path, quick_analyzer, new_study, pacs):
    site = Site(tmp_path, quick_analyzer, send_to=pacs.destination, hold_for_review=True)
    study, desk = site.receive(new_study()), Desk(site)
    numbers = [finding["number"] for finding in desk.get(f"studies/{study}")["findings"]["nodules"]]
    desk.post(f"studies/{study}/review", revision=1, accepted=numbers).raise_for_status()
    site.work()
    first = {dataset.Modality: dataset for dataset in received(pacs)}
    assert not any("replaces" in dataset.SeriesDescription for dataset in first.values())
    assert "PredecessorDocumentsSequence" not in first["SR"] and "RelatedSeriesSequence" not in first["SEG"]
    desk.reject_all(study)
    (sr,) = (dataset for dataset in received(pacs) if dataset.Modality == "SR")
    (series,) = sr.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert sr.SeriesDescription.endswith("r3 replaces r2") and series.SeriesInstanceUID == first["SR"].SeriesInstanceUID


def test_a_refusal_and_a_clear_scan_say_so_in_every_picture(tmp_path, analyzer, chest_images, drawn):
    site = Site(tmp_path, analyzer, objects=list(Output))
    clear = phantom.slices(phantom.chest([], pixels=128, step_mm=2.5))
    for images, words in ((chest_images[:50] + chest_images[51:], "NOT ANALYZED"), (clear, "does not exclude nodules")):
        drawn.clear()
        objects = site.objects(site.receive(images))
        assert set(objects) == {"key0", "pdf", "sr"}
        assert words in " ".join(drawn) and words in pdf_text(objects["pdf"], tmp_path)
        assert [error for one in objects.values() for error in dciodvfy_errors(one.filename)] == []
