"""Audit events in words, for people who read a trail."""

from collections import defaultdict
from typing import Any, NamedTuple

from pulmonode.plugin.audit import Action
from pulmonode.plugin.audit.chain import SERVICE
from pulmonode.plugin.audit.events import Event

_SENTENCES: dict[str, str] = {
    Action.RECEIVE: "A series arrived, and has {instances_held} instances",
    Action.CONFLICT: "Another patient's images came under the same study UID",
    Action.SETTLE: "The conflict was settled: {settlement}",
    Action.CLAIM: "Work on the study began",
    Action.WAIT: "The study had to wait",
    Action.RETRY: "Another try was asked for",
    Action.ANALYZE: "The model's candidates: {nodules}",
    Action.SKIP: "A series was passed over",
    Action.REFUSE: "A series was refused",
    Action.FAIL: "The analysis broke off",
    Action.COMPARE: "Comparison with another of the patient's studies",
    Action.UNLINK: "The prior proved to be another patient's",
    Action.ISSUE: "Revision {revision} was issued",
    Action.DRAW: "The pictures of revision {revision} were drawn",
    Action.UNCHANGED: "Revision {revision} stands",
    Action.HOLD: "Revision {revision} was held",
    Action.RELEASE: "Revision {revision} was released",
    Action.REVIEW: "Review. Nodules accepted: {accepted}; rejected: {rejected}",
    Action.DELIVER: "Delivery of revision {revision}: {kind}",
    Action.COMMIT: "Storage commitment for revision {revision}: {kind}",
    Action.QUERY: "The PACS was searched",
    Action.REQUEST: "The study was to be fetched from the PACS: {origin}",
    Action.RETRIEVE: "Fetching from the PACS: {instances_held} of {instances_listed} instances",
    Action.DISMISS: "A failed fetch was dismissed",
    Action.SEARCH: "The worklist was searched",
    Action.PURGE: "The images were purged",
    Action.ERASE: "Erased: {what}",
    Action.MOVE: "The database was moved to PostgreSQL",
    Action.ACCOUNT: "Account {user}: {what}",
    Action.SETTINGS: "The settings changed: {changed}",
    Action.REPORT: "Report: {report}",
    Action.EXPORT: "Export: {report}",
    Action.ACKNOWLEDGE: "A break in the log was acknowledged ({fault})",
}
_VIEWED = {"page": "the study's details and findings", "images": "the images", "report": "the report"}


class Disclosure(NamedTuple):
    who: str
    address: str
    what: str


def actor_of(event: Event) -> str:
    token = event.facts.get("token")
    return f"{event.actor} (token {token})" if token else event.actor


def disclosure_in(event: Event) -> Disclosure | None:
    """Who learnt what of the patient by this event, if anybody did."""
    if event.outcome != "success" and event.action != Action.QUERY:  # A search that was cut short still lists some.
        return None
    facts = event.facts
    if facts.get("protocol") == "HL7 v2":
        return Disclosure(event.address or "", "", "Received the report as an HL7 message")
    if event.action == Action.DELIVER:
        return Disclosure(event.address or "", "", f"Received the result's {_text('kind', facts.get('kind'))}")
    what = _disclosed(event, facts)
    return Disclosure(actor_of(event), event.address or "", what) if what else None


def sentence_for(event: Event) -> str:
    facts = event.facts
    if event.action == Action.CORRECT:
        was = facts.get("was", {})
        now = facts.get("now", {})
        return "Corrected: " + ", ".join(
            f"{name.replace('_', ' ')} from {was[name]} to {now.get(name)}" for name in was
        )
    values = defaultdict(lambda: "?", {name: _text(name, value) for name, value in facts.items()})
    pattern = _SENTENCES.get(event.action, event.action.replace("_", " ").capitalize())
    sentence = _disclosed(event, facts) or pattern.format_map(values)
    way = facts.get("via") or facts.get("protocol")
    if way and way != "DIMSE":
        sentence += f", by {way}"
    if event.action == Action.REVIEW:
        sentence += "".join(
            f"; {edit}: {len(facts[edit])} in all" for edit in ("corrected", "added") if facts.get(edit)
        )
    why = facts.get("why") or facts.get("reason")
    if event.outcome != "success":
        return f"{sentence}. Failure: {why}" if why else f"{sentence}. Failure"
    return f"{sentence}: {why}" if why else sentence


def _disclosed(event: Event, facts: dict[str, Any]) -> str | None:
    match event.action:
        case Action.LIST:
            return f"Saw the study listed in the {facts.get('what')}"
        case Action.VIEW:
            return f"Saw {_VIEWED.get(facts.get('what', ''), 'the study')}"
        case Action.EXPORT if "kind" in facts:
            return f"Downloaded the result's {_text('kind', facts['kind'])}"
        case Action.EXPORT if facts.get("report") == "trail":
            return f"Exported audit events as {_text('kind', facts.get('format'))}, {_asked_for(facts)}"
        case Action.EXPORT if facts.get("report") == "reviews":
            return "Took the review for a validation"
        case Action.REPORT if facts.get("report") == "trail":
            return f"Saw audit events, {_asked_for(facts)}"
        case Action.QUERY if event.study_uid and event.actor != SERVICE:
            return "Saw the study listed in a search of the PACS"
        case Action.QUERIED if event.study_uid:
            return "Found the result by a DICOM query"
        case Action.RETRIEVED if event.study_uid:
            return f"Had the result sent to {facts.get('to')}"
    return None


def _asked_for(facts: dict[str, Any]) -> str:
    terms = facts.get("terms", {})
    subject = [f"{name} {terms[name]}" for name in ("patient", "accession") if name in terms]
    if "study" in terms:
        subject.append("the study")
    return f"for {' and '.join(subject or ['all patients'])}"


def _text(name: str, value: Any) -> str:
    if isinstance(value, list | dict):
        return ", ".join(map(str, value)) or "none"
    return str(value).upper() if name == "kind" else str(value)
