"""What a job needs from the database, copied out of it so that no transaction waits for the analysis."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from pulmonode.dicom_node.series.spool import name_for
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Conflict, Hold, Revision, SetAside, Study
from pulmonode.plugin.export.outputs import History
from pulmonode.plugin.workflow.results import conflicts, filing, holds, priors, result_files, revisions
from pulmonode.plugin.workflow.results.decision import Coverage, Issued
from pulmonode.plugin.workflow.results.priors import PriorRef
from pulmonode.plugin.workflow.results.stored import StoredRevision
from pulmonode.plugin.workflow.worklist import studies_under
from pulmonode.schema.reasons import Reason, Status


@dataclass(frozen=True)
class Snapshot:
    study: Study
    studies: list[Study]
    """All rows under its UID, itself included."""
    series_uids: list[str]
    """Of the CT series under the UID, whoever's they are."""
    corrupt_uids: set[str]
    version: Hashable
    is_arriving_elsewhere: bool
    shares_uid: bool
    set_aside: set[tuple[str, int]]
    history: History
    issued: Issued | None
    latest: StoredRevision | None
    reviews: list[StoredRevision]
    """Under the UID and any identity, newest first."""
    purged_results: dict[int, StoredRevision]
    """By study, the other rows' analyses whose images are gone."""
    prior: PriorRef | str
    only_as_prior: bool
    rejections: result_files.Rejections

    @classmethod
    def of(cls, session: Session, study: Study, settings: Settings) -> "Snapshot":
        studies = studies_under(session, study.uid)
        others = [other for other in studies if other is not study]
        ct_series = [series for row in studies for series in row.series if series.is_ct]
        latest = study.latest
        issued = _describe(session, latest) if latest else None
        history = revisions.history_of(study)
        if issued and issued.is_unlinked:  # The nodules bear another patient's tracking UIDs.
            history = replace(history, centers_lps_mm={})
        reviews = [revision for row in studies for revision in row.revisions if revision.reviewer]
        analyses = filter(None, map(priors.analysis_of, others))
        has_own_result = latest is not None and latest.hold != Hold.FOR_PRIOR
        return cls(
            study=study,
            studies=studies,
            series_uids=list(dict.fromkeys(series.uid for series in ct_series)),
            corrupt_uids={series.uid for series in ct_series if series.reason == Reason.CORRUPT_PIXELS},
            version=version_of(session, study.uid),
            is_arriving_elsewhere=any(other.is_receiving for other in others),
            shares_uid=bool(conflicts.standing(others)),
            set_aside=filing.set_aside_files(session, study.uid),
            history=history,
            issued=issued,
            latest=StoredRevision.of(latest, settings) if latest else None,
            reviews=[StoredRevision.of(review, settings) for review in sorted(reviews, key=lambda row: -row.id)],
            purged_results={row.study_id: StoredRevision.of(row, settings) for row in analyses if not row.has_images},
            prior=priors.record_for(session, study, settings),
            only_as_prior=has_own_result and holds.fetched_as_prior(session, study),
            rejections=result_files.rejections_for(study, settings),
        )

    def has_set_aside(self, series_uid: str) -> bool:
        return any(name.startswith(f"{name_for(series_uid)}/") for name, _ in self.set_aside)


def version_of(session: Session, study_uid: str) -> Hashable:
    """Changes when another job, a reader or an administrator has changed what a snapshot rests on."""
    set_aside = session.scalar(select(func.count()).where(SetAside.study_uid == study_uid))
    studies = studies_under(session, study_uid)
    return set_aside, sum(priors.count_reviews(session, study) for study in studies), *map(_version, studies)


def _version(study: Study) -> Hashable:
    is_disowned = study.latest is not None and study.latest.disowned
    return study.id, study.order, study.conflict == Conflict.WITHDRAWN, len(study.revisions), is_disowned


def _describe(session: Session, revision: Revision) -> Issued:
    findings = revision.findings
    coverage = None
    if revision.status == Status.ANALYZED:
        # The first release did not count the slices, so no partial series can be shown to have as many.
        slices = findings.slices or 2**31
        coverage = Coverage(revision.series.uid, findings.lungs_whole, slices, findings.slice_thickness_mm or 0)
    return Issued(
        status=Status(revision.status),
        coverage=coverage,
        is_withdrawal=revision.is_withdrawal,
        is_disowned=revision.disowned,
        is_unlinked=priors.is_unlinked(session, revision),
        has_prior_changed=priors.has_prior_changed(session, revision),
        has_images=revision.has_images,
        has_outlines=not findings.nodules or any(item.kind == "seg" for item in revision.objects),
        prior_id=revision.prior_id,
    )
