"""Whether a job makes a new revision."""

from dataclasses import replace

import pytest

from pulmonode.plugin.workflow.results.decision import Coverage, Decision, Issued, Offered, decide
from pulmonode.schema.reasons import Status

KEEP, ANALYZE, REISSUE, DROP_COMPARISON, WITHDRAW = Decision
WHOLE = Coverage("1.1", lungs_whole=True, slices=300, thickness_mm=1)
THICK = Coverage("1.2", lungs_whole=True, slices=60, thickness_mm=5)
HALF = replace(WHOLE, lungs_whole=False, slices=150)

ANALYSIS = Issued(Status.ANALYZED, WHOLE)
PURGED = replace(ANALYSIS, has_images=False)
PARTIAL = Issued(Status.ANALYZED, HALF)
REFUSAL = Issued(Status.REFUSED)
FAILURE = Issued(Status.FAILED)
WITHDRAWAL = Issued(Status.REFUSED, is_withdrawal=True)
DISOWNED = replace(ANALYSIS, is_disowned=True)
UNLINKED = replace(ANALYSIS, is_unlinked=True, prior_id=7)

SAME = Offered(WHOLE, same_content=True)
RENAMED = replace(SAME, same_identity=False)
REVIEWED = replace(SAME, was_reviewed=True)
UNFIT = Offered()

CASES = {
    "nothing to analyse": (None, None, KEEP),
    "a first scan": (None, Offered(WHOLE), ANALYZE),
    "a first refusal": (None, UNFIT, ANALYZE),
    "a first scan whose pixels were reviewed under another name": (None, Offered(WHOLE, was_reviewed=True), REISSUE),
    "a resend": (ANALYSIS, SAME, KEEP),
    "a resend after a review": (ANALYSIS, REVIEWED, KEEP),
    "a retry after the purge": (PURGED, None, KEEP),
    "late slices": (PARTIAL, Offered(WHOLE), ANALYZE),
    "a series that was chosen over the old one": (ANALYSIS, Offered(THICK), ANALYZE),
    "half a chest after a whole one": (ANALYSIS, Offered(HALF), KEEP),
    "a refusal after an analysis": (ANALYSIS, UNFIT, KEEP),
    "a thicker series after the purge": (PURGED, Offered(THICK), KEEP),
    "as thin a series after the purge": (PURGED, Offered(replace(WHOLE, series_uid="1.3")), ANALYZE),
    "more of a partial series after the purge": (
        replace(PARTIAL, has_images=False),
        Offered(replace(HALF, slices=151)),
        ANALYZE,
    ),
    "less of it": (replace(PARTIAL, has_images=False), Offered(replace(HALF, slices=149)), KEEP),
    "the same refusal": (REFUSAL, Offered(same_content=True), KEEP),
    "another refusal": (REFUSAL, UNFIT, ANALYZE),
    "a refusal under a corrected name": (REFUSAL, Offered(same_content=True, same_identity=False), ANALYZE),
    "a mended series": (REFUSAL, Offered(WHOLE), ANALYZE),
    "a retry after our failure": (FAILURE, SAME, ANALYZE),
    "the same failure to read it": (FAILURE, Offered(same_content=True), KEEP),
    "a correction": (ANALYSIS, RENAMED, ANALYZE),
    "a correction after a review": (DISOWNED, replace(RENAMED, was_reviewed=True), REISSUE),
    "a correction that brings a worse series": (DISOWNED, Offered(HALF), ANALYZE),
    "a correction that brings an unfit series": (DISOWNED, UNFIT, ANALYZE),
    "images that are not this patient's": (DISOWNED, None, WITHDRAW),
    "a retry after a withdrawal": (WITHDRAWAL, None, KEEP),
    "a resend after a withdrawal": (WITHDRAWAL, Offered(WHOLE, was_reviewed=True), REISSUE),
    "a late prior": (ANALYSIS, replace(SAME, prior_id=7), ANALYZE),
    "the same prior": (replace(ANALYSIS, prior_id=7), replace(SAME, prior_id=7), KEEP),
    "a prior that has been purged since": (replace(ANALYSIS, prior_id=7), SAME, KEEP),
    "a late prior after a review": (ANALYSIS, replace(REVIEWED, prior_id=7), REISSUE),
    "a prior that was reviewed since": (
        replace(ANALYSIS, prior_id=7, has_prior_changed=True),
        replace(SAME, prior_id=7),
        ANALYZE,
    ),
    "another patient's prior": (UNLINKED, SAME, ANALYZE),
    "another patient's prior after a review": (UNLINKED, REVIEWED, REISSUE),
    "another patient's prior after the purge": (UNLINKED, None, DROP_COMPARISON),
    "another patient's prior, and only unfit images": (UNLINKED, UNFIT, DROP_COMPARISON),
    "the images of a result without outlines": (replace(PURGED, has_outlines=False), SAME, ANALYZE),
    "fetched again as a prior": (PURGED, Offered(WHOLE, only_as_prior=True), KEEP),
    "fetched again as a prior, and corrected": (PURGED, replace(RENAMED, only_as_prior=True), ANALYZE),
}


@pytest.mark.parametrize(("issued", "offered", "decision"), CASES.values(), ids=CASES)
def test_the_decision(issued, offered, decision):
    assert decide(issued, offered) is decision
