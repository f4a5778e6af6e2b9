"""Whose images those under one study UID are, judged from the files alone.

The same pixels under a new identity are a correction. Other pixels under another identity are another patient's.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from pulmonode.dicom_node.identity import OrderIdentity
from pulmonode.dicom_node.series.files import text
from pulmonode.plugin.workflow.results.copies import choose_copies
from pulmonode.plugin.workflow.results.received import Received, is_volume, places_of, slices_of

_Batches = dict[tuple[str, OrderIdentity], list[Received]]
"""Files by their series' UID and the identity that they bear."""


@dataclass(frozen=True)
class Correction:
    """`files` bear the identity `was`, and a later transfer has shown that it should be `now`."""

    was: OrderIdentity
    now: OrderIdentity
    files: list[Received]


@dataclass
class Attribution:
    """Each file is in one of `current`, `disputed`, `replaced`, `unused` and `corrections`."""

    current: list[Received] = field(default_factory=list)
    disputed: list[Received] = field(default_factory=list)
    """Some of the slices that also bear another identity: the start of a correction, or a mistake."""
    replaced: list[Received] = field(default_factory=list)
    """A later file of the same patient has taken their place."""
    unused: list[Received] = field(default_factory=list)
    corrections: list[Correction] = field(default_factory=list)
    is_unfinished: bool = False
    """Whether a correction has begun, and more of it is to be expected."""

    @property
    def live(self) -> list[Received]:
        """The files that still need a patient's row."""
        return [*self.current, *self.disputed]


def attribute(received: Sequence[Received], corrupt_uids: Collection[str] = ()) -> Attribution:
    """Pixels are read only where two files have one UID, or two identities have a slice at one place.

    `corrupt_uids` are the series that were last refused for their pixels.
    """
    attribution = Attribution()
    batches: _Batches = defaultdict(list)
    for file in received:
        batches[file.series_uid, file.order].append(file)
    for key, files in batches.items():
        copies = choose_copies(files, is_corrupt=key[0] in corrupt_uids)
        batches[key] = copies.current
        attribution.replaced += copies.replaced
        attribution.unused += copies.unused
    if len({order for _, order in batches}) > 1:
        _apply_corrections(batches, attribution)
    for (_, order), files in batches.items():
        if _is_part_of_another(order, files, batches):
            attribution.disputed += files
            attribution.is_unfinished = True
        else:
            attribution.current += files
    return attribution


def _apply_corrections(batches: _Batches, attribution: Attribution) -> None:
    """Move what was corrected from the batches to the attribution."""
    scans_corrected = []
    for key in list(batches):
        was = key[1]
        files = batches[key]
        resends = {now: _resent_at(files, rivals) for now, rivals in _rivals(was, files, batches).items()}
        stamps_ns = {now: stamp_ns for now, stamp_ns in resends.items() if stamp_ns}
        if not stamps_ns:
            continue
        now = max(stamps_ns, key=stamps_ns.__getitem__)
        repeated = slices_of(_rivals(was, files, batches)[now])
        late = [file for file in files if file.stamp_ns > stamps_ns[now] and not file.slices <= repeated]
        correction = Correction(was, now, [file for file in files if file not in late])
        batches[key] = late
        attribution.corrections.append(correction)
        if is_volume(correction.files):
            scans_corrected.append((correction, stamps_ns[now]))
    for correction, stamp_ns in scans_corrected:
        for key, files in batches.items():
            if _goes_with(correction, stamp_ns, key[1], files):
                batches[key] = []
                attribution.corrections.append(Correction(key[1], correction.now, files))
                attribution.is_unfinished |= is_volume(files)


def _rivals(order: OrderIdentity, files: list[Received], batches: _Batches) -> dict[OrderIdentity, list[Received]]:
    """The files of each other identity that has a slice at one of these files' places."""
    others: dict[OrderIdentity, list[Received]] = defaultdict(list)
    for (_, other), other_files in batches.items():
        if other != order:
            others[other] += other_files
    places = places_of(files) if others else set()
    return {other: rivals for other, rivals in others.items() if places & places_of(rivals)}


def _resent_at(files: list[Received], rivals: list[Received]) -> int | None:
    """When the rivals began to repeat these files, if they repeat every slice that was here by then."""
    newest_ns = {
        key: rival.stamp_ns for rival in sorted(rivals, key=lambda rival: rival.stamp_ns) for key in rival.slices
    }
    began_ns = min((newest_ns[key] for key in slices_of(files) if key in newest_ns), default=0)
    earlier = slices_of(file for file in files if file.stamp_ns < began_ns)
    return began_ns if earlier and earlier <= newest_ns.keys() else None


def _goes_with(correction: Correction, stamp_ns: int, order: OrderIdentity, files: list[Received]) -> bool:
    """Whether a series that was not sent again bears the same mistake. A scan in another frame of reference may not."""
    if not files or any(file.stamp_ns > stamp_ns for file in files):
        return False
    is_former_patient = order.same_patient(correction.was) and not order.same_patient(correction.now)
    if order != correction.was and not is_former_patient:
        return False
    return not is_volume(files) or _frame_of_reference(files) == _frame_of_reference(correction.files)


def _frame_of_reference(files: list[Received]) -> str:
    return max(text(file.image.header, "FrameOfReferenceUID") for file in files)


def _is_part_of_another(order: OrderIdentity, files: list[Received], batches: _Batches) -> bool:
    """Whether every slice is one of those in a longer series under another identity."""
    for (_, other), rivals in batches.items():
        if other != order and places_of(files) < places_of(rivals):
            slices = slices_of(files)
            if slices and slices < slices_of(rivals):
                return True
    return False
