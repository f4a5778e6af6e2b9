"""The speed baseline: the network of MONAI's `lung_nodule_ct_detection` bundle, on one series and the CPU.

    python tests/benchmarks/monai_retinanet.py SERIES_FOLDER

It needs monai, torchvision and SimpleITK, in a venv of their own, and prints one line of JSON.

A whole scan takes minutes, so one block is timed, and that time is scaled to the scan by the number of voxels. The
weights are random, which a convolution's time does not depend on. The overlap of windows, the decoding of boxes and
all output are left out, so the bundle itself takes longer.
"""

import argparse
import json
import math
import time

import torch
from monai.apps.detection.networks.retinanet_network import RetinaNet, resnet_fpn_feature_extractor
from monai.networks.nets.resnet import resnet50

# As in the bundle's configuration. Axes are in the order x, y, z.
SPACING_MM = (0.703125, 0.703125, 1.25)
SIZE_MULTIPLE = (16, 16, 8)
LOW_HU, HIGH_HU = -1024, 300
BLOCK = (256, 256, 64)


def build_network():
    backbone = resnet50(spatial_dims=3, n_input_channels=1, conv1_t_size=[7, 7, 7], conv1_t_stride=[2, 2, 1])
    extractor = resnet_fpn_feature_extractor(backbone, spatial_dims=3, returned_layers=[1, 2])
    network = RetinaNet(
        spatial_dims=3, num_classes=1, num_anchors=3, feature_extractor=extractor, size_divisible=SIZE_MULTIPLE
    )
    return network.eval()


def read_scan(folder):
    """The series at the bundle's spacing, as values from 0 to 1."""
    import SimpleITK as sitk  # gpu.py uses this file on hosts without it.

    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(reader.GetGDCMSeriesFileNames(folder))
    reader.SetOutputPixelType(sitk.sitkFloat32)
    scan = reader.Execute()

    size = []
    for axis, multiple in enumerate(SIZE_MULTIPLE):
        length_mm = scan.GetSize()[axis] * scan.GetSpacing()[axis]
        size.append(multiple * math.ceil(length_mm / SPACING_MM[axis] / multiple))
    resampler = sitk.ResampleImageFilter()
    resampler.SetReferenceImage(scan)
    resampler.SetOutputSpacing(SPACING_MM)
    resampler.SetSize(size)
    resampler.SetDefaultPixelValue(LOW_HU)
    windowed = sitk.IntensityWindowing(resampler.Execute(scan), LOW_HU, HIGH_HU, 0, 1)
    return torch.from_numpy(sitk.GetArrayFromImage(windowed).T.copy())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    folder = parser.parse_args().folder
    network = build_network()

    start = time.perf_counter()
    scan = read_scan(folder)
    read_s = time.perf_counter() - start

    block = scan[: BLOCK[0], : BLOCK[1], : BLOCK[2]]
    start = time.perf_counter()
    with torch.inference_mode():
        network(block[None, None])
    block_s = time.perf_counter() - start

    blocks = scan.numel() / block.numel()
    print(json.dumps({"read_s": read_s, "block_s": block_s, "blocks": blocks, "total_s": read_s + blocks * block_s}))


if __name__ == "__main__":
    main()
