"""Share the receiver's connections and associations, so that no caller can lock the others out."""

from threading import Lock

from pynetdicom.association import Association

from pulmonode.dicom_node.net.storage_scp import Caller

_MAX_STRANGERS = 8
_MAX_CONNECTING = 256


class Slots:
    """A connection takes a slot for an association only once its caller is admitted."""

    def __init__(self, max_associations: int) -> None:
        self._max_associations = max_associations
        self._lock = Lock()
        self._connecting: dict[Association, str | None] = {}
        self._admitted: dict[Association, Caller] = {}

    def connect(self, association: Association, allowed_address: str | None) -> bool:
        """Whether a new connection may say who calls. Addresses that are not allowed share a few places."""
        most = max(self._max_associations, _MAX_STRANGERS) if allowed_address else _MAX_STRANGERS
        with self._lock:
            self._forget_ended()
            from_there = sum(address == allowed_address for address in self._connecting.values())
            if from_there >= most or len(self._connecting) >= _MAX_CONNECTING:
                return False
            self._connecting[association] = allowed_address
            return True

    def admit(self, association: Association, caller: Caller) -> bool:
        """The last quarter of the slots is for callers that hold none, and the last eighth for such addresses."""
        with self._lock:
            self._forget_ended()
            holders = self._admitted.values()
            if caller in holders:
                reserved = self._max_associations // 4
            elif any(holder.address == caller.address for holder in holders):
                reserved = self._max_associations // 8
            else:
                reserved = 0
            if len(holders) >= self._max_associations - reserved:
                return False
            self._connecting.pop(association, None)
            self._admitted[association] = caller
            return True

    def free(self, association: Association) -> None:
        with self._lock:
            self._connecting.pop(association, None)
            self._admitted.pop(association, None)

    def _forget_ended(self) -> None:
        """An association that ends by an error inside pynetdicom reports no event."""
        for association in [*self._connecting, *self._admitted]:
            if association.ident is not None and not association.is_alive():
                self._connecting.pop(association, None)
                self._admitted.pop(association, None)
