"""The forms in which scanners write one and the same scan. Each takes classic axial images, feet to head."""

from copy import deepcopy
from itertools import pairwise

import numpy as np
from pydicom import Dataset, uid

from pulmonode.dicom_node.objects.context import decimals


def store(image, pixels):
    if "PixelPaddingValue" in image:
        del image.PixelPaddingValue
    image.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16, generate_instance_uid=False)


def place(image):
    orientation = np.array(image.ImageOrientationPatient, float)
    return (
        np.array(image.ImagePositionPatient, float),
        orientation[:3],
        orientation[3:],
        np.array(image.PixelSpacing, float),
    )


def regridded(images, change):
    """`change` maps (pixels, corner, along a row, down a column, spacing) to the same for the new grid."""
    for image in images:
        pixels, corner, across, down, spacing = change(image.pixel_array, *place(image))
        store(image, pixels)
        image.ImagePositionPatient, image.PixelSpacing = decimals(corner.round(4)), decimals(np.round(spacing, 6))
        image.ImageOrientationPatient = decimals(np.round([*across, *down], 6))
    return images


def feet_first(images):
    return regridded(images, lambda p, at, x, y, mm: (p[:, ::-1], at + x * mm[1] * (p.shape[1] - 1), -x, y, mm))


def prone(images):
    return regridded(feet_first(images), lambda p, at, x, y, mm: (p[::-1], at + y * mm[0] * (len(p) - 1), x, -y, mm))


def decubitus(images):
    return feet_first(regridded(images, lambda p, at, x, y, mm: (p.T, at, y, x, mm[::-1])))


def oblong_pixels(images):
    return regridded(images, lambda p, at, x, y, mm: (p.repeat(2, 0), at - y * mm[0] / 4, x, y, mm / [2, 1]))


def matrix_1024(images):
    return regridded(
        images, lambda p, at, x, y, mm: (p.repeat(2, 0).repeat(2, 1), at - (x + y) * mm[0] / 4, x, y, mm / 2)
    )


def odd_matrix(images):
    return regridded(images, lambda p, at, x, y, mm: (p[:-3, :-1], at, x, y, mm))


def gantry_tilt(images):
    """Each row moves one twelfth of a slice further towards the head than the row above."""
    pixels = np.stack([image.pixel_array for image in images])
    corner, across, down, spacing = place(images[0])
    rise = (np.arange(pixels.shape[1]) - pixels.shape[1] // 2) / 12
    step = np.array(images[1].ImagePositionPatient, float) - corner
    tilted, rows = down * spacing[0] + step / 12, np.arange(pixels.shape[1])
    for index, image in enumerate(images):
        at = np.clip(index + rise, 0, len(images) - 1.001)
        below, share = at.astype(int), (at % 1)[:, None]
        store(image, np.round(pixels[below, rows] * (1 - share) + pixels[below + 1, rows] * share).astype(np.int16))
        image.ImagePositionPatient = decimals((corner + (index + rise[0]) * step).round(4))
        image.ImageOrientationPatient = decimals(np.round([*across, *tilted / np.linalg.norm(tilted)], 6))
        image.PixelSpacing = decimals(np.round([np.linalg.norm(tilted), spacing[1]], 6))
    return images


def overlapping(images):
    between = []
    for below, above in pairwise(images):
        between.append(image := deepcopy(below))
        image.SOPInstanceUID = uid.generate_uid()
        image.ImagePositionPatient = decimals((place(below)[0] + place(above)[0]) / 2)
        store(image, (below.pixel_array + above.pixel_array) // 2)
    return images + between


def rescale_by_slice(images):
    for index, image in enumerate(images):
        store(image, (image.pixel_array + index) * (1 + index % 2))
        image.RescaleSlope, image.RescaleIntercept = 1 / (1 + index % 2), image.RescaleIntercept - index
    return images


def bright_padding(images):
    for image in images:
        store(image, np.where(image.pixel_array == -2000, 30000, image.pixel_array).astype(np.int16))
        image.add_new("PixelPaddingValue", "SS", 30000)
    return images


def shuffled(images):
    order = np.random.default_rng(0).permutation(len(images))
    for number, image in zip(order[::-1], images, strict=True):
        image.InstanceNumber = int(number)
    return [images[index] for index in order]


def sent_again(images):
    again = deepcopy(images[::3])
    for image in again[::2]:
        image.SOPInstanceUID = uid.generate_uid()
    return images + again


def mended_by_a_second_copy(images):
    damaged = deepcopy(images[3])
    damaged.SOPInstanceUID, damaged.PixelData = uid.generate_uid(), b"\0\0"
    return [damaged, *images]


def bare_header(images):
    optional = (
        "StudyID AccessionNumber SliceThickness InstanceNumber SeriesNumber ImageType FrameOfReferenceUID StudyTime"
    )
    for image in images:
        for keyword in [*optional.split(), "ReferringPhysicianName", "PatientPosition"]:
            image.pop(keyword, None)
        image.SpecificCharacterSet, image.PatientName = "ISO_IR 100", "Müller^Jörg"
        image.PatientBirthDate, image.StudyDate, image.PatientSex = "31-12-50", "2000.13.01", "U"
        image.BodyPartExamined, image.SeriesDescription = "HEAD", "Scout"
    return images


def with_a_scout_inside(images):
    scout = deepcopy(images[0])
    scout.SOPInstanceUID, scout.ImageOrientationPatient = uid.generate_uid(), [1, 0, 0, 0, 0, -1]
    return [scout, *images]


def enhanced(images):
    def group(**macros):
        holder = Dataset()
        for macro, keywords in macros.items():
            item = Dataset()
            item.update({keyword: keywords[0][keyword].value for keyword in keywords[1:]})
            setattr(holder, macro, [item])
        return holder

    images = shuffled(images)
    first, whole = images[0], deepcopy(images[0])
    whole.SOPClassUID = uid.EnhancedCTImageStorage
    whole.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientationSequence=(first, "ImageOrientationPatient"),
            PixelMeasuresSequence=(first, "PixelSpacing", "SliceThickness"),
            PixelValueTransformationSequence=(first, "RescaleSlope", "RescaleIntercept"),
        )
    ]
    whole.PerFrameFunctionalGroupsSequence = [
        group(PlanePositionSequence=(image, "ImagePositionPatient")) for image in images
    ]
    for keyword in (
        "ImagePositionPatient",
        "ImageOrientationPatient",
        "PixelSpacing",
        "RescaleSlope",
        "RescaleIntercept",
    ):
        del whole[keyword]
    store(whole, np.stack([image.pixel_array for image in images]))
    return [whole]


SAME_VOXELS = [
    feet_first,
    prone,
    decubitus,
    rescale_by_slice,
    bright_padding,
    shuffled,
    sent_again,
    mended_by_a_second_copy,
    with_a_scout_inside,
]
ANALYZED = [decubitus, enhanced, bare_header, gantry_tilt, oblong_pixels, matrix_1024, odd_matrix, overlapping]
