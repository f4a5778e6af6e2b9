"""Where a revision's objects go. Only the service knows the destinations."""

from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Delivery, Revision, now

NOTE = "ko"


def route(revision: Revision, settings: Settings) -> None:
    """Send to the destinations that take this sender's results, and to those that have an earlier revision."""
    served = {one.destination for one in revision.study.deliveries if one.object.revision.number < revision.number}
    if settings.destinations_by_name and any(item.deliveries for item in revision.objects):
        for delivery in revision.study.deliveries:  # Routed anew: today's destinations and kinds take over.
            outlet = settings.destinations_by_name.get(delivery.destination)
            if not outlet or delivery.object.kind not in (NOTE, *settings.kinds_for(outlet)):
                delivery.due_at = delivery.ask_at = None
    for name, destination in settings.destinations_by_name.items():
        if name in served or not destination.senders or revision.series.sender in destination.senders:
            kinds = settings.kinds_for(destination)
            for item in revision.objects:
                existing = next((one for one in item.deliveries if one.destination == name), None)
                if existing and item.kind in (NOTE, *kinds):
                    existing.due_at = now()
                elif item.kind in kinds or (
                    item.kind == NOTE
                    and item.rejects in (None, " ".join(kinds))
                    and destination.reject_replaced
                    and name in served
                ):
                    item.deliveries.append(Delivery(destination=name, due_at=now()))
