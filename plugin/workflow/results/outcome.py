"""From a study's selection to what is recorded: a decision, the revision that it calls for, and each series' status."""

from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy.orm import Session

from pulmonode.dicom_node.identity import identity
from pulmonode.models.timing import Timer
from pulmonode.plugin import audit
from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.analysis.comparison import Prior
from pulmonode.plugin.analysis.series_selection import Selection
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.tables import Conflict, Pictures, SeriesRow, Study
from pulmonode.plugin.export.outputs import Result
from pulmonode.plugin.workflow.results import corrections, reissues, result_files, revisions
from pulmonode.plugin.workflow.results.decision import Coverage, Decision, Offered, decide
from pulmonode.plugin.workflow.results.fingerprints import Fingerprints
from pulmonode.plugin.workflow.results.priors import PriorRef
from pulmonode.plugin.workflow.results.received import name_in_study
from pulmonode.plugin.workflow.results.revisions import Basis
from pulmonode.plugin.workflow.results.snapshot import Snapshot
from pulmonode.plugin.workflow.results.stored import StoredRevision, read_series
from pulmonode.schema.outputs import PICTURE_OUTPUTS, RECORD_OUTPUTS
from pulmonode.schema.reasons import NotAnalyzed, Reason

_EARLIER_RESULT = NotAnalyzed(Reason.BETTER_SERIES, "the result of an earlier series stands")
_SUPERSEDED = NotAnalyzed(Reason.SUPERSEDED, "a correction has shown that its images bear the wrong identity")
_EMPTY = NotAnalyzed(Reason.NOT_A_VOLUME, "the transfer broke off before an image was stored")


@dataclass(frozen=True)
class Outcome:
    """Without a `result`, `basis` is that of the images which are here now, if they could be analysed."""

    decision: Decision
    basis: Basis | None = None
    result: Result | None = None
    same_pixels: bool = False
    pictures_follow: bool = False

    def __str__(self) -> str:
        return f"revision {self.result.report.revision}, {self.result.status}" if self.result else "no new result"

    def with_timings(self, seconds: dict[str, float]) -> "Outcome":
        return replace(self, result=self.result.with_timings(seconds)) if self.result else self

    def record(
        self, session: Session, study: Study, verdicts: dict[str, NotAnalyzed], snapshot: Snapshot, settings: Settings
    ) -> None:
        """Every series that was read ends with a status."""
        last = study.latest
        if self.result and self.decision in (Decision.ANALYZE, Decision.REISSUE):
            corrections.rename(session, study, self.result.report.header)
        for series in study.series:
            if series.is_ct and series.uid in snapshot.series_uids and not series.receiving:
                self._give_status(session, series, verdicts.get(series.uid), snapshot)
        if self.result and self.basis:
            mends = self.decision is Decision.DROP_COMPARISON or (self.same_pixels and self._mends(study))
            revisions.issue(session, study, self.result, self.basis, settings, mends=mends)
            if self.pictures_follow:
                study.revisions[-1].pictures = Pictures.DUE
        elif last:
            if self.same_pixels and self.basis:
                last.images = self.basis.images
            audit.record(session, audit.Action.UNCHANGED, study, revision=last.number)

    def _mends(self, study: Study) -> bool:
        """Whether the last revision is wrong, and not just poorer for want of a prior."""
        assert study.latest and self.basis
        return study.latest.fingerprint != self.basis.fingerprint or study.latest.prior_id is not None

    def _give_status(
        self, session: Session, series: SeriesRow, verdict: NotAnalyzed | None, snapshot: Snapshot
    ) -> None:
        """`verdict` is the selection's. It has none on the series that it chose, nor on one without current images."""
        result = series.study.result
        is_subject = self.basis is not None and self.basis.series_uid == series.uid
        has_result = result is not None and result.series is series
        if series.study.conflict == Conflict.WITHDRAWN:
            verdict = reissues.WITHDRAWN
        elif is_subject and self.result:
            verdict = self.result.report.refusal
        elif is_subject and not has_result:
            verdict = _EARLIER_RESULT
        elif not is_subject and not verdict:
            if snapshot.has_set_aside(series.uid) and not has_result:
                verdict = _SUPERSEDED
            elif series.status:  # Its images have been purged.
                return
            else:
                verdict = _EMPTY
        if verdict:
            revisions.pass_over(session, series, verdict)
        else:
            revisions.mark_analyzed(session, series)


def work_out(
    snapshot: Snapshot,
    selection: Selection,
    fingerprints: Fingerprints,
    analyzer: Analyzer,
    timer: Timer,
    settings: Settings,
) -> Outcome:
    """Decide, and write the files of the revision that is due."""
    scan = selection.scan
    latest = snapshot.latest
    basis = _basis_of(snapshot, selection, fingerprints)
    review = next((review for review in snapshot.reviews if scan and fingerprints.match(review)), None)
    offered = _offered(snapshot, selection, fingerprints, basis, review) if basis else None
    same_pixels = bool(scan and offered and offered.same_content)
    decision = decide(snapshot.issued, offered)
    open_prior = partial(_open_prior, analyzer, snapshot.prior)
    pictures_follow = False
    match decision:
        case Decision.KEEP:
            if scan and basis and latest and scan.part != latest.findings.part:
                # Stray slices or another stack have come, among which the revision could not tell its own.
                names = [name_in_study(frame.image.path) for frame in scan.stack.slices]
                basis = replace(basis, images=list(dict.fromkeys(names)))
            return Outcome(decision, basis if scan else None, same_pixels=same_pixels)
        case Decision.ANALYZE:
            assert basis
            # A rejection note must not take the old pictures away before the new ones are there.
            pictures_follow = not PICTURE_OUTPUTS.isdisjoint(analyzer.outputs) and not snapshot.rejections
            if pictures_follow:
                analyzer = replace(analyzer, outputs=RECORD_OUTPUTS)
            result = analyzer.result(selection, timer, snapshot.history, open_prior)
            basis = replace(basis, segments=result.report.segments, fingerprint=fingerprints.current())
        case Decision.REISSUE:
            assert basis and review and scan
            same_prior = review.basis.prior_id in (None, basis.prior_id)
            result = reissues.reissue(review, scan, analyzer, snapshot.history, open_prior, same_prior)
            basis = replace(basis, segments=result.report.segments, analysis_id=review.basis.analysis_id)
            basis = replace(basis, fingerprint=fingerprints.current())
        case Decision.DROP_COMPARISON:
            assert latest
            result = reissues.without_comparison(latest, analyzer, snapshot.history)
            basis = replace(latest.basis, prior_id=None, identity_json=latest.identity().to_json())
        case Decision.WITHDRAW:
            assert latest
            result = reissues.withdrawal(latest, analyzer, snapshot.history)
            basis = Basis(latest.basis.series_uid, images=[])
    result = result_files.write(result, snapshot.study.uid, snapshot.rejections, settings)
    return Outcome(decision, basis, result, same_pixels, pictures_follow)


def _basis_of(snapshot: Snapshot, selection: Selection, fingerprints: Fingerprints) -> Basis | None:
    """Its fingerprint is only begun: a study's first result needs it no sooner than it is recorded."""
    subject = selection.subject
    if not subject:
        return None
    clean = identity(selection.header)
    fingerprints.begin(clean)
    has_prior = selection.scan is not None
    return Basis(
        series_uid=subject.uid,
        identity_json=clean.to_json(),
        images=[name_in_study(image.path) for image in subject.images],
        prior_id=snapshot.prior.study_id if has_prior and isinstance(snapshot.prior, PriorRef) else None,
    )


def _offered(
    snapshot: Snapshot, selection: Selection, fingerprints: Fingerprints, basis: Basis, review: StoredRevision | None
) -> Offered:
    scan = selection.scan
    latest = snapshot.latest
    is_same = latest is not None and latest.basis.fingerprint == fingerprints.current()
    coverage = Coverage(scan.series.uid, scan.lungs_whole, len(scan.stack.slices), scan.thickness_mm) if scan else None
    return Offered(
        coverage=coverage,
        same_content=is_same or (latest is not None and fingerprints.match(latest)),
        same_identity=is_same,
        was_reviewed=review is not None,
        prior_id=basis.prior_id,
        only_as_prior=snapshot.only_as_prior,
    )


def _open_prior(analyzer: Analyzer, prior: PriorRef | str) -> Prior | str:
    if isinstance(prior, str):
        return prior
    return analyzer.open_prior(read_series(prior.study_uid, prior.images, prior.patient), prior.tracked)
