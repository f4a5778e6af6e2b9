"""A study in full, as the console, the API and the command line show it."""

from dataclasses import dataclass, replace
from datetime import datetime
from math import dist

from sqlalchemy import select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import parse_date
from pulmonode.plugin.config.errors import NotFoundError
from pulmonode.plugin.db.tables import ResultObject, Revision, Study
from pulmonode.plugin.workflow.results import conflicts, priors
from pulmonode.plugin.workflow.worklist import WorklistEntry, entry_of, studies_under
from pulmonode.schema.change import Comparison
from pulmonode.schema.findings import Findings, Guidance
from pulmonode.schema.outputs import object_name
from pulmonode.schema.report_text import report_text


@dataclass(frozen=True)
class SeriesLine:
    uid: str
    scanner: str
    sender: str
    status: str | None
    reason: str | None


@dataclass(frozen=True)
class ObjectLine:
    name: str
    sop_uid: str
    deliveries: dict[str, str]


@dataclass(frozen=True)
class RevisionLine:
    """The patient and accession number are those that it was issued under."""

    number: int
    issued_at: datetime
    status: str
    reviewer: str | None
    held: bool
    objects: list[ObjectLine]
    patient_id: str
    patient_name: str
    accession_number: str


@dataclass(frozen=True)
class PriorLine:
    id: int
    analysis_id: int | None
    has_images: bool


@dataclass(frozen=True)
class Party:
    """One of the patients under a study UID."""

    study: WorklistEntry
    issuer: str | None
    birth_date: str | None
    series: int


@dataclass(frozen=True)
class ConflictDetail:
    """Every patient under the study's UID. `seen` goes with a settlement, to show that it rests on this state."""

    parties: list[Party]
    seen: str


@dataclass(frozen=True)
class Detail:
    """`findings` is as in findings.json, but lists the rejected nodules too. Each has the reader's `accepted`.

    `analysis_id` names its images and outlines. `volumes_mm3` has each nodule's volume by day, under its tracking UID.
    `report` is the text to dictate from. With `comparison_outdated`, `prior` has come or been reviewed since the
    result was made, and a review compares with it anew.
    """

    study: WorklistEntry
    has_images: bool
    findings: Findings | None
    report: str | None
    analysis_id: int | None
    series: list[SeriesLine]
    revisions: list[RevisionLine]
    guidance: Guidance | None
    prior: PriorLine | None
    comparison_outdated: bool
    volumes_mm3: dict[str, dict[str, float]]
    conflict: ConflictDetail | None


def detail_of(session: Session, study: Study) -> Detail:
    result = study.result
    findings = result.findings if result else None
    prior = None
    is_outdated = False
    if result and priors.is_unlinked(session, result):  # Until the study's job has issued it so.
        findings = result.findings.without_comparison(priors.UNLINKED)
    elif result and (earlier := priors.for_review(session, result)):
        prior = _prior_line(earlier)
        is_outdated = priors.is_outdated(session, result)
        if is_outdated:
            findings = _with_news_of(earlier, result)
    if findings:
        findings = replace(findings, nodules=findings.all_nodules)
    return Detail(
        study=entry_of(study),
        has_images=result.has_images if result else study.images_at is not None,
        findings=findings,
        report=report_text(findings) if findings else None,
        analysis_id=result.id if result else None,
        series=[SeriesLine(row.uid, row.scanner, row.sender, row.status, row.reason) for row in study.series],
        revisions=list(map(_revision_line, study.revisions)),
        guidance=findings.guidance if findings else None,
        prior=prior,
        comparison_outdated=is_outdated,
        volumes_mm3=_volumes(session, study, findings) if findings else {},
        conflict=_conflict_detail(studies_under(session, study.uid)),
    )


def find_revision(session: Session, revision_id: int) -> Revision:
    revision = session.get(Revision, revision_id)
    if not revision:
        raise NotFoundError("there is no such result")
    return revision


def find_object(session: Session, study_id: int, sop_uid: str) -> ResultObject:
    of_study = select(ResultObject).join(Revision).where(Revision.study_id == study_id)
    item = session.scalar(of_study.where(ResultObject.sop_uid == sop_uid))
    if not item:
        raise NotFoundError("the study has no such object")
    return item


def _with_news_of(prior: Study, result: Revision) -> Findings:
    """Without what is known to be untrue by now: that there is no prior, or that a mark rejected in it has gone."""
    findings = result.findings
    analysis = priors.analysis_of(prior)
    if not (result.prior_id and findings.comparison and analysis):
        return replace(findings, comparison=Comparison(priors.CAME_LATE))
    rejected = [nodule for nodule in analysis.findings.all_nodules if nodule.accepted is False]
    absent = [
        nodule
        for nodule in findings.comparison.absent
        if all(dist(nodule.prior_center_lps_mm, mark.center_lps_mm) > mark.mean_diameter_mm / 2 for mark in rejected)
    ]
    return replace(findings, comparison=replace(findings.comparison, absent=absent))


def _prior_line(prior: Study) -> PriorLine:
    analysis = priors.analysis_of(prior)
    return PriorLine(prior.id, analysis.id if analysis else None, analysis is not None and analysis.has_images)


def _volumes(session: Session, study: Study, findings: Findings) -> dict[str, dict[str, float]]:
    """The prior's is the one that was measured for the comparison, which it has even if it was below the threshold."""
    volumes: dict[str, dict[str, float]] = {nodule.tracking_uid: {} for nodule in findings.nodules}
    for exam in [*priors.of_patient(session, study), study]:
        day = parse_date(exam.study_date)
        for nodule in exam.result.findings.all_nodules if exam.result and day else []:
            if nodule.tracking_uid in volumes:
                volumes[nodule.tracking_uid][str(day)] = nodule.volume_mm3
    comparison = findings.comparison
    for nodule in findings.nodules:
        if comparison and comparison.days and comparison.prior_date and nodule.change and nodule.change.prior:
            volumes[nodule.tracking_uid][comparison.prior_date] = nodule.change.prior.volume_mm3
    return {tracking_uid: dict(sorted(by_day.items())) for tracking_uid, by_day in volumes.items()}


def _revision_line(revision: Revision) -> RevisionLine:
    objects = [
        ObjectLine(
            object_name(item.kind, item.instance_number),
            item.sop_uid,
            {delivery.destination: delivery.fate for delivery in item.deliveries},
        )
        for item in revision.objects
    ]
    return RevisionLine(
        number=revision.number,
        issued_at=revision.created_at,
        status=revision.status,
        reviewer=revision.reviewer,
        held=revision.held,
        objects=objects,
        patient_id=revision.patient_id,
        patient_name=revision.patient_name,
        accession_number=revision.accession_number,
    )


def _conflict_detail(studies: list[Study]) -> ConflictDetail | None:
    if not any(study.conflict for study in studies):
        return None
    parties = [Party(entry_of(study), study.issuer, study.birth_date, len(study.series)) for study in studies]
    return ConflictDetail(parties, conflicts.token_of(studies))
