"""Which of a series' files count, where one patient's images have come more than once under the same UIDs."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from pulmonode.dicom_node.series.spool import instance_of
from pulmonode.plugin.workflow.results.received import Received, is_volume


@dataclass(frozen=True)
class Copies:
    current: list[Received]
    replaced: list[Received]
    unused: list[Received]
    """Too few to be a scan of their own, and unlike the slices that they would replace. More may follow."""


def choose_copies(files: Sequence[Received], is_corrupt: bool = False) -> Copies:
    """The latest sound copy of each image, but never so that slices of two scans make a chest that never was.

    Many slices with other pixels are another scan, and then nothing of the earlier transfers counts. A few that come
    alone count only as the mending of a series that `is_corrupt`.
    """
    latest = set()
    redrawn: dict[Received, Received] = {}
    for copies in _by_slot(files):
        if len(copies) == 1:
            latest.update(copies)
            continue
        sound = sorted([file for file in copies if file.slices] or copies, key=lambda file: file.stamp_ns)
        newest = {file.slices: file for file in sound if file.stamp_ns == sound[-1].stamp_ns}
        latest.update(newest.values())
        earlier = [file for file in sound if file.slices not in newest]
        if earlier:
            redrawn.update(dict.fromkeys(newest.values(), earlier[0]))
    unused = set()
    if is_volume(redrawn):
        since_ns = min(file.stamp_ns for file in redrawn)
        latest = {file for file in latest if file.stamp_ns >= since_ns}
    elif not is_corrupt:
        unused = {file for file in redrawn if _came_alone(file, files)}
        latest = latest - unused | {redrawn[file] for file in unused}
    return Copies(
        current=[file for file in files if file in latest],
        replaced=[file for file in files if file not in latest and file not in unused],
        unused=[file for file in files if file in unused],
    )


def _came_alone(file: Received, files: Sequence[Received]) -> bool:
    return not is_volume(other for other in files if other.stamp_ns == file.stamp_ns)


def _by_slot(files: Sequence[Received]) -> list[list[Received]]:
    """Files that stand for one image. Where one transfer gave several images the same UID, their places tell."""
    uses = Counter((instance_of(file.image.path), file.stamp_ns) for file in files if not file.damaged)
    shared = {instance for (instance, _), count in uses.items() if count > 1}
    slots: dict[Hashable, list[Received]] = defaultdict(list)
    for file in files:
        instance = instance_of(file.image.path)
        slots[(instance, file.places) if instance in shared else instance].append(file)
    return list(slots.values())
