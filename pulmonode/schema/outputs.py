"""The one registry of outputs. Settings, commands, the exporter and the DICOM ports all read it."""

import re
from enum import StrEnum
from typing import Self


class Output(StrEnum):
    """What a result can be written as, in the order of sending.

    A member gives its writer in `plugin/export/`, by name so that nothing heavy is imported here. A DICOM object also
    gives its `kind`, which is its modality in lower case, and its SOP class. Any other output gives the name of its
    file, and is written only into a folder.
    """

    SEG = "seg", "writers:write_seg", "seg", "1.2.840.10008.5.1.4.1.1.66.4"
    SR = "sr", "writers:write_sr", "sr", "1.2.840.10008.5.1.4.1.1.88.34"  # After the SEG that it refers to.
    KEY_IMAGES = "key_images", "writers:write_key_images", "ot", "1.2.840.10008.5.1.4.1.1.7"
    GSPS = "gsps", "writers:write_gsps", "pr", "1.2.840.10008.5.1.4.1.1.11.1"
    PDF = "pdf", "writers:write_pdf", "doc", "1.2.840.10008.5.1.4.1.1.104.1"
    NIFTI = "nifti", "label_map:write_label_map", "", "", "labels.nii.gz"

    writer: str
    kind: str
    sop_class_uid: str
    file_name: str

    def __new__(cls, name: str, writer: str = "", kind: str = "", sop_class_uid: str = "", file_name: str = "") -> Self:
        output = str.__new__(cls, name)
        output._value_ = name
        output.writer = f"pulmonode.plugin.export.{writer}"
        output.kind = kind
        output.sop_class_uid = sop_class_uid
        output.file_name = file_name
        return output


RECORD_OUTPUTS = frozenset({Output.SR, Output.SEG})
"""Made whether or not anybody asks for them."""
PICTURE_OUTPUTS = frozenset(output for output in Output if output.kind) - RECORD_OUTPUTS
DEFAULT_OUTPUTS = [Output.SR, Output.SEG, Output.KEY_IMAGES]
OUTPUT_OF_KIND = {output.kind: output for output in Output if output.kind}


def object_name(kind: str, instance_number: int) -> str:
    """sr, seg, gsps, pdf, ko, or key0 for the summary and key1 onwards for the nodules' key images."""
    output = OUTPUT_OF_KIND.get(kind, kind)
    return f"key{instance_number - 1}" if output == Output.KEY_IMAGES else str(output)


def is_output_file(name: str) -> bool:
    """Whether some output is written under this name into a result's folder."""
    fixed_names = {output.file_name or f"{output}.dcm" for output in Output}
    return name in fixed_names or bool(re.fullmatch(r"key\d+\.dcm", name))
