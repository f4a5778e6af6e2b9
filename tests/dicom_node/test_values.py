"""Stored values become the same HU however they are declared, or are refused with the cause."""

import struct

import imagecodecs
import numpy as np
import pytest
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.encaps import encapsulate
from pydicom.tag import Tag

from pulmonode.dicom_node.identity import age_years
from pulmonode.dicom_node.series.files import find_series, read_image, walk
from pulmonode.dicom_node.series.pixels import decode
from pulmonode.dicom_node.series.stacks import find_stacks
from pulmonode.plugin.demo import phantom
from tests.support import save, study_in

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ENCODERS = {
    uid.JPEG2000Lossless: lambda words: imagecodecs.jpeg2k_encode(words, codecformat="j2k", reversible=True),
    uid.HTJ2KLossless: lambda words: imagecodecs.htj2k_encode(words, reversible=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLosslessSV1: lambda words: imagecodecs.jpeg8_encode(words, lossless=True, bitspersample=16),
}
OUTSIDE = np.hypot(*(np.indices((256, 256)) - 127.5)) > 128


@pytest.fixture
def hu(small_chest):
    return np.where(OUTSIDE, -1024, small_chest.hu[50:58].clip(-1024)).astype(int)


@pytest.fixture
def images(small_chest):
    return phantom.slices(small_chest.crop(np.s_[50:58, 0:256, 0:256]))


def stored(images, values, syntax=None, **fields):
    for image, plane in zip(images, values, strict=True):
        words = plane.astype(int).astype("<u2")
        image.update({"PixelRepresentation": 0, "RescaleIntercept": -1024, "PixelData": words.tobytes()} | fields)
        if syntax:
            compress(image, ENCODERS[syntax](words), syntax)
    return images


def compress(image, stream, syntax):
    image.PixelData = encapsulate([bytes(stream)])
    image["PixelData"].VR = "OB"
    image.file_meta.TransferSyntaxUID = syntax


def write_raw(image, keyword, vr, written):
    written += b" " * (len(written) % 2)
    image[Tag(keyword)] = RawDataElement(Tag(keyword), vr, len(written), written, 0, False, True)
    image.set_original_encoding(False, True, "iso8859")


def stacks_in(images, folder):
    return find_stacks(*study_in(save(images, folder)))


def decoded(images, folder):
    return decode(*stacks_in(images, folder))


@pytest.mark.parametrize("syntax", [None, *ENCODERS])
@pytest.mark.parametrize(("shift", "overlay"), [(0, 0x4000), (4, 0x0001)])
def test_only_the_stored_bits_count_in_every_codec(syntax, shift, overlay, hu, images, tmp_path):
    words = (hu + 1024) << shift
    words[:, ::8] |= overlay
    pixels = decoded(stored(images, words, syntax, BitsStored=12, HighBit=11 + shift), tmp_path)
    assert pixels.fault is None
    assert np.array_equal(pixels.hu, hu)


def with_lut(images, hu):
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [4096, 0, 16])
    table.add_new("LUTData", "OW", (3071 - np.arange(4096)).astype("<i2").tobytes())
    return stored(images, 3071 - hu, RescaleIntercept=None, RescaleSlope=None, ModalityLUTSequence=[table])


def with_padding_range(images, hu):
    for image in images:
        image.add_new("PixelPaddingValue", "US", 4095)
        image.add_new("PixelPaddingRangeLimit", "US", 4000)
    return stored(images, np.where(OUTSIDE, 4000 + np.arange(256) % 96, hu + 1024))


SAME_HU = {
    "a Modality LUT": with_lut,
    "signed values called unsigned": lambda images, hu: stored(images, hu, RescaleIntercept=0),
    "twelve signed bits": lambda images, hu: stored(
        images, hu & 0xFFF, RescaleIntercept=0, PixelRepresentation=1, BitsStored=12, HighBit=11
    ),
    "an offset of half the range": lambda images, hu: stored(images, hu + 32768, RescaleIntercept=-32768),
    "a fine slope": lambda images, hu: stored(images, (hu + 1024) * 32, RescaleSlope=1 / 32),
    "a stale HighBit": lambda images, hu: stored(images, hu + 1024, BitsStored=12, HighBit=15),
    "a range of padding": with_padding_range,
    "padding that wrapped": lambda images, hu: stored(images, np.where(OUTSIDE, -2000, hu + 1024)),
    "padding that looks like water": lambda images, hu: stored(images, np.where(OUTSIDE, 0, hu) + 1024),
}


@pytest.mark.parametrize("form", SAME_HU)
def test_these_declarations_give_the_same_hu(form, hu, images, tmp_path):
    pixels = decoded(SAME_HU[form](images, hu), tmp_path)
    assert pixels.fault is None
    assert np.array_equal(pixels.hu, hu)


NOT_HU = {
    "RescaleIntercept is missing": lambda images, hu: stored(images, hu + 1024, RescaleIntercept=None),
    "RescaleIntercept -1024": lambda images, hu: stored(images, hu, PixelRepresentation=1),
    "RescaleIntercept 0": lambda images, hu: (
        stored(images[:4], hu[:4] + 1024) + stored(images[4:], hu[4:] + 1024, RescaleIntercept=0)
    ),
    "RescaleSlope 2": lambda images, hu: stored(images, hu + 1024, RescaleSlope=2),
    "RescaleSlope 0.1": lambda images, hu: stored(images, hu + 1024, RescaleIntercept=-102.4, RescaleSlope=0.1),
    "RescaleIntercept -750": lambda images, hu: stored(images, hu + 1024, RescaleIntercept=-750),
    "no air": lambda images, hu: stored(images, (hu + 1350).clip(0, 1500) * 0.17, RescaleIntercept=0),
}


@pytest.mark.parametrize("cause", NOT_HU)
def test_values_that_are_not_hu_are_refused_with_the_cause(cause, hu, images, tmp_path):
    fault = decoded(NOT_HU[cause](images, hu), tmp_path).fault
    assert (fault.status, fault.reason) == ("refused", "not_hounsfield")
    assert cause in fault.detail


def test_a_small_field_without_air_is_still_hu(hu, images, tmp_path):
    spine = hu[:, 160:200, 108:148]
    assert decoded(stored(images, spine + 1024, Rows=40, Columns=40), tmp_path).fault is None


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_frame_of_another_size_is_not_decoded(syntax, images, tmp_path, monkeypatch):
    compress(images[3], ENCODERS[syntax](np.zeros((600, 500), np.uint16)), syntax)
    for decoder in ("jpeg2k_decode", "jpegls_decode", "jpeg8_decode"):
        monkeypatch.setattr(imagecodecs, decoder, None)
    assert "declares 600 x 500 x 1 values, and the header 256 x 256" in decoded(images, tmp_path).fault.detail


def test_run_lengths_cannot_outgrow_their_frame(images, tmp_path):
    runs = b"\x81\x00" * 100_000
    compress(images[3], struct.pack("<16I", 2, 64, 64 + len(runs), *[0] * 13) + 2 * runs, uid.RLELossless)
    assert decoded(images, tmp_path).fault.reason == "corrupt_pixels"


@pytest.mark.parametrize(
    ("keyword", "vr", "written"),
    [
        ("PixelSpacing", "DS", b"1,328125\\1,328125"),
        ("PixelSpacing", "LO", b"1.328125\\1.328125"),
        ("PixelSpacing", "DS", b"1.328125, 1.328125\0"),
        ("PixelSpacing", "FD", struct.pack("<2d", 1.328125, 1.328125)),
        ("RescaleIntercept", "SH", b"-1024,0"),
        ("Rows", "IS", b"256"),
        ("BitsStored", "LO", b"16"),
    ],
)
def test_a_number_with_one_meaning_is_read(keyword, vr, written, hu, images, tmp_path):
    for image in stored(images, hu + 1024):
        write_raw(image, keyword, vr, written)
    pixels = decoded(images, tmp_path)
    assert np.array_equal(pixels.hu, hu)
    assert pixels.stack.slices[0].pixel_mm.tolist() == [1.328125, 1.328125]


@pytest.mark.parametrize(("keyword", "written"), [("PixelSpacing", b"1,3,1,3"), ("RescaleSlope", b"one")])
def test_any_other_is_named(keyword, written, images, tmp_path):
    for image in images:
        write_raw(image, keyword, "DS", written)
    refusal = stacks_in(images, tmp_path)
    assert refusal.status == "refused"
    assert f"{keyword} cannot be read" in refusal.detail


@pytest.mark.parametrize(
    ("written", "years"), [(b"12", 12), (b"045", 45), (b"7 y", 7), (b"18 months", 1), (b"?", None)]
)
def test_an_age_is_read_without_its_padding_or_unit(written, years):
    write_raw(header := Dataset(), "PatientAge", "AS", written)
    assert age_years(header) == years


def test_untold_acquisitions_are_refused_and_not_merged(hu, images, tmp_path):
    hu[::2] = np.roll(hu[::2], 3, axis=1)
    assert "alternate" in decoded(stored(images, hu + 1024), tmp_path).fault.detail


def test_of_two_images_at_one_place_the_one_that_fits_is_used(hu, images, small_chest, tmp_path):
    extra = phantom.slices(small_chest.crop(np.s_[0:1, 0:256, 0:256]))[0]
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "FrameOfReferenceUID", "ImagePositionPatient"):
        extra[keyword] = images[4][keyword]
    pixels = decoded([extra, *stored(images, hu + 1024)], tmp_path)
    assert (pixels.fault, pixels.stack.slices[4].image.header.SOPInstanceUID) == (None, images[4].SOPInstanceUID)
    assert np.array_equal(pixels.hu, hu)
    assert pixels.stack.left_out


def test_ct_is_known_without_its_class_and_other_objects_are_named(images, tmp_path):
    images[0].SOPClassUID = uid.generate_uid()
    images[1].SOPClassUID = uid.MRImageStorage
    assert len(find_series(walk([save(images, tmp_path)])).studies.popitem()[1][0].images) == 7
    assert read_image(tmp_path / "IM0").header.SOPClassUID == uid.CTImageStorage
    assert "MR Image Storage" in read_image(tmp_path / "IM1").detail
