"""Tell whether a revision was made from the same pixels, whatever the images' UIDs are and after they are purged."""

import hashlib
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
from pydicom import Dataset

from pulmonode.dicom_node.identity import identity
from pulmonode.plugin.analysis.series_selection import Selection
from pulmonode.plugin.workflow.results.stored import StoredRevision

_hasher = ThreadPoolExecutor(1)


class Fingerprints:
    """A selection's fingerprints. One covers the identity too, so a revision is compared under its own identity."""

    def __init__(self, selection: Selection) -> None:
        self._selection = selection
        self._by_identity: dict[str, Future[str]] = {}

    def begin(self, patient: Dataset) -> Future[str]:
        """In another thread, as hashing a volume takes half as long as writing its report."""
        written = patient.to_json()
        if written not in self._by_identity:
            self._by_identity[written] = _hasher.submit(self._digest, written)
        return self._by_identity[written]

    def under(self, patient: Dataset) -> str:
        """Revisions of every release are compared by this, so what goes into it must not change."""
        return self.begin(patient).result()

    def current(self) -> str:
        """Under the identity that the images bear now."""
        return self.under(identity(self._selection.header))

    def match(self, revision: StoredRevision) -> bool:
        """Whether the revision is of the same pixels, or is the same refusal."""
        return self.under(revision.identity()) == revision.basis.fingerprint

    def _digest(self, identity_json: str) -> str:
        digest = hashlib.sha256(identity_json.encode())
        scan = self._selection.scan
        subject = self._selection.subject
        if scan:
            digest.update(scan.source.hu.data)
            digest.update(f"{scan.stack.thickness_mm:.1f}".encode())
            digest.update((np.round(scan.source.affine, 2) + 0.0).tobytes())  # Adding zero makes -0.0 into 0.0.
        elif subject:
            digest.update(self._selection.excluded_series[subject.uid].reason.encode())
        return digest.hexdigest()
