"""Key images, the presentation state and the PDF, judged by dicom3tools, DCMTK and Poppler."""

from contextlib import closing

import numpy as np
import pytest
from pydicom import dcmread

from pulmonode.plugin.config.choices import Role
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs
from pulmonode.plugin.export import key_images
from pulmonode.schema.outputs import Output
from tests.site import Site
from tests.support import dciodvfy_errors, program, run, save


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
    assert [text[:8] for text in drawn if text.startswith("Nodule")] == ["Nodule 1", "Nodule 3"]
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


def test_a_refusal_and_a_clear_scan_say_so_in_every_picture(tmp_path, analyzer, chest_images, drawn):
    site = Site(tmp_path, analyzer, objects=list(Output))
    clear = phantom.slices(phantom.chest([], pixels=128, step_mm=2.5))
    for images, words in ((chest_images[:50] + chest_images[51:], "NOT ANALYZED"), (clear, "does not exclude nodules")):
        drawn.clear()
        objects = site.objects(site.receive(images))
        assert set(objects) == {"key0", "pdf", "sr"}
        assert words in " ".join(drawn) and words in pdf_text(objects["pdf"], tmp_path)
        assert [error for one in objects.values() for error in dciodvfy_errors(one.filename)] == []
