"""Several patients under one study UID. Every change of `Study.conflict` is made here."""

import hashlib
from typing import Any

from sqlalchemy.orm import Session

from pulmonode.plugin import audit
from pulmonode.plugin.audit import Action
from pulmonode.plugin.config.choices import Settlement
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.db.clock import now
from pulmonode.plugin.db.tables import Conflict, Study
from pulmonode.plugin.workflow.results import holds, jobs
from pulmonode.plugin.workflow.worklist import studies_under


def standing(studies: list[Study]) -> list[Study]:
    """Those of a UID's rows that have CT images of their own."""
    return [study for study in studies if study.has_ct and study.conflict != Conflict.WITHDRAWN]


def take_stock(session: Session, study_uid: str) -> None:
    """After a job: open or close the UID's conflict. While images are in work, they may yet prove a correction."""
    studies = standing(studies_under(session, study_uid))
    if len(studies) == 1:
        studies[0].conflict = None
    elif not any(study.is_in_work for study in studies):
        for study in studies:
            if study.conflict is None:
                study.conflict = Conflict.OPEN
                others = [other.id for other in studies if other is not study]
                audit.record(session, Action.CONFLICT, study, ok=False, study_number=study.id, others=others)


def vacate(study: Study) -> None:
    """All of the study's images have been corrected to a patient who has a row already."""
    study.conflict = Conflict.WITHDRAWN


def reopen(study: Study) -> None:
    """New images have come for the study. If it was withdrawn, it stands again."""
    if study.conflict == Conflict.WITHDRAWN:
        study.conflict = None


def token_of(studies: list[Study]) -> str:
    """Changes with anything that a decision on these rows rests on."""
    facts = [(study.id, study.order, study.conflict, study.images_at, len(study.revisions)) for study in studies]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def settle(session: Session, study: Study, settlement: Settlement, seen: str | None, **who: Any) -> bool:
    """Returns False if it was settled so already. `seen` is the token of what the administrator looked at."""
    studies = studies_under(session, study.uid)
    parties = standing(studies)
    if settlement is Settlement.WITHDRAW and study.conflict == Conflict.WITHDRAWN:
        return False
    if study.conflict is None or study not in parties:
        raise UserError("the study is in no conflict")
    if settlement is Settlement.KEEP and all(party.conflict == Conflict.KEPT for party in parties):
        return False
    if seen is not None and seen != token_of(studies):
        raise UserError("the conflict has changed since you saw it: look at it again")
    if any(party.is_in_work for party in parties):
        raise UserError("new images are being analysed: settle the conflict when that is done")
    for party in parties:
        audit.record(session, Action.SETTLE, party, settlement=settlement, of=study.id, study_number=party.id, **who)
    if settlement is Settlement.KEEP:
        for party in parties:
            party.conflict = Conflict.KEPT
    else:
        _withdraw(session, study)
    return True


def _withdraw(session: Session, study: Study) -> None:
    """Its job sets the images aside, and tells the destinations."""
    study.conflict = Conflict.WITHDRAWN
    holds.disown(study)
    jobs.reopen(session, study, now())
    take_stock(session, study.uid)
