"""What will become of a study that someone has just fetched, released or sent again, in words without patient data."""

from urllib.parse import urlsplit

from pulmonode.plugin.config.addresses import WebPeer
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Hold, Revision, Study
from pulmonode.plugin.workflow.outbound.routing import takers_of

_ONLY_IF_CHANGED = "A new one follows only if the images have changed."


def of_request(known: Study | None, hold: bool, settings: Settings) -> str:
    """`known` is our row for the study, once the request has been made."""
    result = known.result if known else None
    if result and result.hold not in (Hold.FOR_PRIOR, Hold.ADOPTED):
        return f"The study is being fetched again. {_of_result(result, settings)} {_ONLY_IF_CHANGED}"
    if settings.hold_for_review:
        fate = "be held for a review, and then until it is released" if hold else "be held for a review"
    else:
        fate = "be held until it is released" if hold else _way_to(_takers_from_pacs(settings))
    return f"The study is being fetched. Its result will {fate}."


def of_way_out(study: Study, settings: Settings) -> str:
    """Of a result that is free to leave."""
    assert study.result
    return f"The result will {_way_to(takers_of(study.result, settings))}."


def _of_result(result: Revision, settings: Settings) -> str:
    match result.hold:
        case Hold.FOR_REVIEW:
            return "Its result stays held for a review."
        case Hold.HELD:
            return "Its result stays held."
        case Hold.RELEASED:
            return f"Its result is released, and will {_way_to(takers_of(result, settings))}."
    return "Its result was released earlier: it is neither held nor sent again."


def _way_to(names: list[str]) -> str:
    return f"be sent to {', '.join(names)}" if names else "stay here, as no destination takes it"


def _takers_from_pacs(settings: Settings) -> list[str]:
    """Where the result of a new study from the PACS goes, before anybody has reviewed it."""
    assert settings.pacs
    address = settings.pacs.address
    sender = urlsplit(address.url).hostname if isinstance(address, WebPeer) else getattr(address, "ae_title", None)
    return [
        name
        for name, destination in settings.destinations_by_name.items()
        if (not destination.senders or sender in destination.senders)
        and (destination.unreviewed or not destination.is_hl7)
    ]
