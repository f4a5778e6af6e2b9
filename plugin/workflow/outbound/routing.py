"""Where a revision's objects go. Only the service knows the destinations."""

from pulmonode.plugin.config.settings import Destination, Settings
from pulmonode.plugin.db.tables import Delivery, ResultObject, Revision
from pulmonode.plugin.workflow.outbound import deliveries
from pulmonode.plugin.workflow.outbound.deliveries import NOTE
from pulmonode.plugin.workflow.outbound.hl7_reports import reports_for


def route(revision: Revision, settings: Settings) -> None:
    """Send to the destinations that take this sender's results, and to those that have an earlier revision."""
    earlier = _earlier_deliveries(revision)
    served = {delivery.destination for delivery in earlier}
    if settings.destinations_by_name and any(item.deliveries for item in revision.objects):
        _cancel_unwanted(revision, settings)
    for name, destination in _destinations_of(revision, settings).items():
        if destination.is_hl7:
            if not reports_for(revision, name, destination):
                continue
            for delivery in earlier:
                if delivery.destination == name:  # Arriving late, it would replace this one there.
                    deliveries.cancel(delivery)
        kinds = settings.kinds_for(destination)
        for item in revision.objects:
            existing = next((delivery for delivery in item.deliveries if delivery.destination == name), None)
            if existing and item.kind in (NOTE, *kinds):
                deliveries.send_again(existing)
            elif item.kind in kinds or (name in served and _is_note_for(item, destination, kinds)):
                deliveries.begin(item, name)
    for delivery in earlier:
        deliveries.cancel_if_overtaken(delivery)


def route_pictures(revision: Revision, settings: Settings) -> None:
    """Send what was drawn after the revision had been routed."""
    for name, destination in _destinations_of(revision, settings).items():
        kinds = settings.kinds_for(destination)
        for item in revision.objects:
            if (
                not destination.is_hl7
                and item.kind in kinds
                and all(delivery.destination != name for delivery in item.deliveries)
            ):
                deliveries.begin(item, name)


def takers_of(revision: Revision, settings: Settings) -> list[str]:
    """The destinations that routing it now would send something to."""
    return [
        name
        for name, destination in _destinations_of(revision, settings).items()
        if not destination.is_hl7 or reports_for(revision, name, destination)
    ]


def _earlier_deliveries(revision: Revision) -> list[Delivery]:
    return [delivery for delivery in revision.study.deliveries if delivery.object.revision.number < revision.number]


def _destinations_of(revision: Revision, settings: Settings) -> dict[str, Destination]:
    served = {delivery.destination for delivery in _earlier_deliveries(revision)}
    return {
        name: destination
        for name, destination in settings.destinations_by_name.items()
        if name in served or not destination.senders or revision.series.sender in destination.senders
    }


def _cancel_unwanted(revision: Revision, settings: Settings) -> None:
    """When a revision is routed anew, today's destinations and kinds take over."""
    for delivery in revision.study.deliveries:
        destination = settings.destinations_by_name.get(delivery.destination)
        if not destination or delivery.object.kind not in (NOTE, *settings.kinds_for(destination)):
            deliveries.cancel(delivery)


def _is_note_for(item: ResultObject, destination: Destination, kinds: list[str]) -> bool:
    return item.kind == NOTE and destination.reject_replaced and item.rejects in (None, " ".join(kinds))
