"""Large and long workloads, made from one real series."""

import numpy as np
from pydicom import dcmread, uid
from pydicom.misc import is_dicom

from tests.support import save


def dicom_files(ct):
    return [path for path in sorted(ct.iterdir()) if is_dicom(path)]


def copies(ct, folder, count, decompress=False, zoom=0.0, patient="P"):
    """The series as the studies of `count` new patients, each up to `zoom` wider or narrower."""
    images, rng = [dcmread(path) for path in dicom_files(ct)], np.random.default_rng(0)
    for image in images if decompress else []:
        if image.file_meta.TransferSyntaxUID.is_compressed:
            image.decompress(generate_instance_uid=False)
    pixel_mm = images[0].PixelSpacing[0]
    for number in range(count):
        study = {"StudyInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
        study |= {
            "PatientID": f"{patient}{number}",
            "PixelSpacing": [round(pixel_mm * (1 + rng.uniform(-zoom, zoom)), 5)] * 2,
        }
        for image in images:
            image.update(study | {"SOPInstanceUID": uid.generate_uid()})
        yield save(images, folder / str(number))


def thinner(ct, folder, slices, jpeg_ls=False):
    """The same chest in more slices, each a repeat of the nearest."""
    images = sorted(map(dcmread, dicom_files(ct)), key=lambda image: image.ImagePositionPatient[2])
    for image in images:
        if jpeg_ls and image.file_meta.TransferSyntaxUID != uid.JPEGLSLossless:
            image.compress(uid.JPEGLSLossless, image.pixel_array)
    places = np.linspace(images[0].ImagePositionPatient, images[-1].ImagePositionPatient, slices).round(4)

    def repeats():
        for at, place in zip(np.linspace(0, len(images) - 1, slices).round().astype(int), places, strict=True):
            images[at].update({"SOPInstanceUID": uid.generate_uid(), "ImagePositionPatient": place.tolist()})
            yield images[at]

    return save(repeats(), folder)
