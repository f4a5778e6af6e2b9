"""Write the generated chest as NIfTI, so that the anatomy network knows test objects too: phantom.py FOLDER."""

import sys
from pathlib import Path

import SimpleITK as sitk

from pulmonode.plugin.demo import phantom


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    volume = phantom.chest([], pixels=256, step_mm=2.5)
    image = sitk.GetImageFromArray(volume.hu)
    image.SetSpacing(volume.spacing_mm[::-1].tolist())
    image.SetOrigin(volume.affine[:3, 3].tolist())
    sitk.WriteImage(image, folder / "generated-chest.nii")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
