"""Lung-RADS v2022, Fleischner 2017, BTS 2015 and the Brock risk, on both sides of every boundary."""

import math
from dataclasses import asdict, replace
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulmonode.models.imaging import growth
from pulmonode.plugin.analysis.tracking import tracked_nodules
from pulmonode.plugin.config.settings import GuidanceRule
from pulmonode.plugin.guidelines import with_guidance, with_guidance_again
from pulmonode.plugin.guidelines.lung_rads import rate
from pulmonode.schema.change import Change, Comparison, IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding, Findings, UnassessedLung
from pulmonode.schema.tracking import NO_PRIOR

SOLID, PART, GLASS = "solid", "part-solid", "non-solid"
SYSTEMS = ["lung-rads", "fleischner", "bts"]
NEW = Change(IntervalChange.NEW, ())
BENIGN = {"calcified": True, "calcification": "benign pattern"}


def nodule(kind, mm, core=None, **fields):
    """A sphere."""
    sizes = dict.fromkeys(["long_axis_mm", "short_axis_mm", "mean_diameter_mm"], mm)
    cores = dict.fromkeys(["solid_long_axis_mm", "solid_short_axis_mm"], core)
    unused = {"tracking_uid": "1", "center_lps_mm": (), "mean_hu": 0, "side": None, "solid_volume_mm3": None}
    usual = {"number": 1, "score": 0.9, "type": kind, "volume_mm3": math.pi * mm**3 / 6, "calcified": False}
    return Finding(**sizes | cores | unused | usual | fields)


def exam(*nodules, days=0, **fields):
    numbered = [replace(finding, number=number) for number, finding in enumerate(nodules, 1)]
    usual = {"model_version": "test", "min_score": 0, "lungs_whole": True, "comparison": Comparison(days=days)}
    return Findings(nodules=numbered, **usual | fields)


def followed(first, *visits, thickness_mm=1):
    """The last exam of a nodule that is seen again at each (days, nodule), with what each result hands on."""
    findings = exam(first)
    for days, finding in visits:
        (before,), (tracked,) = findings.nodules, tracked_nodules(findings)
        known = asdict(before) | asdict(tracked.history)
        prior = PriorMeasurement(**{name: known[name] for name in PriorMeasurement.__dataclass_fields__})
        course = growth.interval_change(before.volume_mm3, finding.volume_mm3, thickness_mm)
        findings = exam(replace(finding, change=Change(course, (), prior)), days=days)
    return findings


def advised(findings, system="lung-rads", age=60, sex=None, risk=None):
    return with_guidance(findings, [GuidanceRule(system=system, risk=risk)], [""], age, sex)


def category(findings):
    return advised(findings).guidance.category


def advice(findings, system="lung-rads", **patient):
    return advised(findings, system, **patient).guidance.advice


@pytest.mark.parametrize(
    ("kind", "change", "expected"),
    [
        (SOLID, None, {5.9: "2", 6: "3", 7.9: "3", 8: "4A", 14.9: "4A", 15: "4B"}),
        (SOLID, Change(IntervalChange.NOT_COMPARED, ()), {5.9: "2", 6: "3", 8: "4A"}),
        (SOLID, NEW, {3.9: "2", 4: "3", 5.9: "3", 6: "4A", 7.9: "4A", 8: "4B"}),
        (GLASS, None, {29.9: "2", 30: "3"}),
        (GLASS, NEW, {29.9: "2", 30: "3"}),
    ],
)
def test_lung_rads_by_size(kind, change, expected):
    assert {mm: category(exam(nodule(kind, mm, change=change))) for mm in expected} == expected


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            None,
            {(5.9, 3): "2", (6, 3): "3", (6, None): "3", (12, 5.9): "3", (12, 6): "4A", (12, 7.9): "4A", (12, 8): "4B"},
        ),
        (NEW, {(5.9, 4): "3", (6, 3.9): "4A", (6, 4): "4B"}),
    ],
)
def test_lung_rads_part_solid(change, expected):
    assert {sizes: category(exam(nodule(PART, *sizes, change=change))) for sizes in expected} == expected


def solid(first_mm, *visits, **options):
    return followed(nodule(SOLID, first_mm), *((days, nodule(SOLID, mm)) for days, mm in visits), **options)


CASES = {
    "a small part-solid nodule turns solid": (followed(nodule(PART, 7.5, 3), (180, nodule(SOLID, 7.5))), "4B"),
    "a large part-solid nodule turns solid": (followed(nodule(PART, 12, 6), (90, nodule(SOLID, 12))), "4B"),
    "ground glass turns solid": (followed(nodule(GLASS, 7), (365, nodule(SOLID, 7))), "4B"),
    "a new 4B is unchanged": (followed(nodule(SOLID, 9, change=NEW), (90, nodule(SOLID, 9))), "4B"),
    "a growing 4B is unchanged": (solid(7, (365, 9), (90, 9)), "4B"),
    "a 4B is smaller": (solid(16, (90, 14)), "4B"),
    "a growing 4A is unchanged": (solid(4, (365, 5.8), (90, 5.8)), "3"),
    "a new 4A is unchanged": (followed(nodule(SOLID, 7, change=NEW), (180, nodule(SOLID, 7))), "3"),
    "growth on thick slices": (solid(8, (90, 9.9), thickness_mm=5), "4B"),
    "growth at a late annual scan": (solid(4, (390, 5.6)), "4A"),
    "a large granuloma": (exam(nodule(SOLID, 16, **BENIGN)), "1"),
    "an oblong core": (exam(nodule(PART, 14, 8, solid_short_axis_mm=4)), "4A"),
    "a core is no larger than its nodule": (exam(nodule(PART, 7.4, 8.4, solid_short_axis_mm=None)), "4A"),
    "1.5 mm is not growth": (solid(4, (365, 5.5)), "2"),
    "1.6 mm is growth": (solid(4, (365, 5.6)), "4A"),
    "1.6 mm in two years is not": (solid(4, (730, 5.6)), "2"),
    "growth to under 8 mm": (solid(6, (90, 7.9)), "4A"),
    "growth to 8 mm": (solid(6, (90, 8)), "4B"),
    "crossing 6 mm": (solid(5.9, (365, 6)), "3"),
    "crossing 8 mm": (solid(7.9, (365, 8)), "4A"),
    "more volume does not step down": (solid(8, (365, 9.4)), "4A"),
    "3 too early": (solid(7, (167, 7)), "3"),
    "3 steps down": (solid(7, (168, 7)), "2"),
    "3 steps down over two scans": (solid(7, (90, 7), (90, 7)), "2"),
    "2 stays": (solid(7, (168, 7), (30, 7)), "2"),
    "4A too early": (solid(9, (83, 9)), "4A"),
    "4A steps down": (solid(9, (84, 9)), "3"),
    "one step at a time": (solid(9, (900, 9)), "3"),
    "the second step too early": (solid(9, (84, 9), (167, 9)), "3"),
    "the second step": (solid(9, (84, 9), (168, 9)), "2"),
    "growth restarts the clock": (solid(4, (365, 5.6), (60, 7.5), (60, 7.5)), "4A"),
    "a smaller 4A": (solid(12, (84, 9)), "3"),
    "4B stays": (solid(15, (900, 15), (900, 15)), "4B"),
    "a core gains 1.5 mm": (followed(nodule(PART, 10, 2), (365, nodule(PART, 10, 3.5))), "2"),
    "a small core grows": (followed(nodule(PART, 10, 2), (365, nodule(PART, 10, 3.6))), "4A"),
    "a core grows to 4 mm": (followed(nodule(PART, 10, 2), (365, nodule(PART, 10, 4))), "4B"),
    "a small new core": (followed(nodule(GLASS, 10), (365, nodule(PART, 10, 3.9))), "4A"),
    "a new core of 4 mm": (followed(nodule(GLASS, 10), (365, nodule(PART, 10, 4))), "4B"),
    "ground glass grows": (followed(nodule(GLASS, 20), (365, nodule(GLASS, 29.9))), "2"),
    "wide ground glass too early": (followed(nodule(GLASS, 30), (167, nodule(GLASS, 30))), "3"),
    "wide ground glass is stable": (followed(nodule(GLASS, 30), (168, nodule(GLASS, 30))), "2"),
    "other calcification": (exam(nodule(SOLID, 16, calcified=True, calcification="other")), "4B"),
    "a calcified nodule grows": (followed(nodule(SOLID, 7, **BENIGN), (365, nodule(SOLID, 9, **BENIGN))), "4B"),
    "a calcified mass": (exam(nodule(SOLID, 40, **BENIGN)), "4B"),
    "a long axis is not set against a mean": (
        followed(nodule(PART, 14, 7, solid_short_axis_mm=3), (90, nodule(PART, 14, 5.9, solid_short_axis_mm=None))),
        "3",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_lung_rads_cases(case):
    findings, expected = CASES[case]
    result = advised(findings)
    assert (result.guidance.category, result.nodules[0].category) == (expected, expected)
    assert Findings.from_json(result.to_json()).guidance == result.guidance


def test_small_gains_add_up_to_slow_growth():
    assert "slow growth" not in advice(solid(6, (365, 6.9)))
    assert "slow growth in nodule 1" in advice(solid(6, (365, 6.9), (365, 7.8)))
    assert category(solid(6, (365, 6.9), (365, 7.8))) == "3"


def test_a_prior_without_a_category_goes_by_its_size_and_stable_days():
    prior = PriorMeasurement(1, 382, 9, SOLID, None, stable_days=84)
    finding = nodule(SOLID, 9, change=Change(IntervalChange.STABLE, (), prior))
    assert [rate(finding, days).category for days in (167, 168)] == ["3", "2"]


SIZES = st.integers(30, 400).map(lambda tenths: tenths / 10)
GAINS = st.integers(0, 60).map(lambda tenths: tenths / 10)
DAYS = st.integers(1, 900)


@st.composite
def nodules(draw):
    kind, mm = draw(st.sampled_from([GLASS, PART, SOLID])), draw(SIZES)
    core = round(mm * draw(st.floats(0.1, 0.9)), 1) if kind == PART else None
    return nodule(kind, mm, core, **draw(st.sampled_from([{}, BENIGN])))


@st.composite
def worse(draw, finding):
    """At least as large and as solid."""
    kinds = [GLASS, PART, SOLID]
    kind = draw(st.sampled_from(kinds[kinds.index(finding.type) :]))
    mm = round(finding.mean_diameter_mm + draw(GAINS), 1)
    core = min(round((finding.solid_long_axis_mm or 1) + draw(GAINS), 1), mm) if kind == PART else None
    return nodule(kind, mm, core, calcification=finding.calcification)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(nodules(), st.sampled_from([None, NEW]), st.lists(st.tuples(DAYS, nodules()), max_size=2), DAYS, st.data())
def test_a_nodule_that_grows_or_becomes_more_solid_never_gets_a_lower_category(first, change, visits, days, data):
    def rank(*more):
        findings = followed(replace(first, change=change), *visits, *more)
        return rate(findings.nodules[0], findings.days_since_prior).rank

    before = visits[-1][1] if visits else first
    after = data.draw(worse(before))
    assert rank((days, before)) <= rank((days, after)) <= rank((days, data.draw(worse(after))))
    if after.type != before.type or after.mean_diameter_mm - before.mean_diameter_mm > 1.55:
        assert rank((days, after)) >= rank()


@given(st.sampled_from([SOLID, PART, GLASS]), st.sampled_from([None, NEW]), SIZES, GAINS)
@settings(derandomize=True, deadline=None)
def test_at_first_sight_a_larger_nodule_is_never_less_suspicious(kind, change, mm, more):
    smaller, larger = (rate(nodule(kind, size, size / 2, change=change), 0) for size in (mm, mm + more))
    assert smaller.rank <= larger.rank


def test_an_exam_names_its_worst_nodule():
    result = advised(exam(nodule(SOLID, 4, **BENIGN), nodule(SOLID, 9), nodule(GLASS, 20)))
    assert [finding.category for finding in result.nodules] == ["1", "4A", "2"]
    assert (result.guidance.category, result.guidance.nodule) == ("4A", 2)
    assert "Nodule 2 sets that: solid, 9 mm" in result.guidance.advice
    assert category(exam()) == "1"


def test_fleischner_names_the_nodules_that_set_its_schedules():
    assert advised(exam(nodule(SOLID, 4), nodule(SOLID, 7)), "fleischner").guidance.nodule == 2
    mixed = exam(nodule(GLASS, 20), nodule(PART, 12, 7), nodule(SOLID, 7))
    assert "Nodule 3 sets the solid schedule, and nodule 2 the subsolid one" in advice(mixed, "fleischner")


def test_advice_says_when_a_prior_could_not_be_compared():
    for why_not, says_so in ((NO_PRIOR, False), ("the images of the earlier CT have been purged", True)):
        assert ("as at a first scan" in advice(exam(nodule(SOLID, 7), comparison=Comparison(why_not)))) == says_so


def test_lung_rads_remarks():
    assert ["infection" in advice(exam(*[nodule(SOLID, 3, change=NEW)] * count)) for count in (6, 7)] == [False, True]
    assert ["4X" in advice(exam(nodule(SOLID, mm, spiculated=True))) for mm in (5.9, 6)] == [False, True]


@pytest.mark.parametrize("system", SYSTEMS)
def test_advice_that_hangs_on_a_doubtful_mark_says_so_until_a_reader_accepts_it(system):
    findings = exam(nodule(SOLID, 5), nodule(SOLID, 16, score=0.12))
    assert "hangs on a doubtful mark" in advice(findings, system)
    assert "doubtful" not in advice(findings.reviewed("ada", datetime(2024, 1, 1), {1, 2}), system)
    assert "doubtful" not in advice(exam(nodule(SOLID, 25), nodule(SOLID, 3, **BENIGN, score=0.12)), system)


def test_a_review_changes_the_categories():
    findings = advised(exam(nodule(SOLID, 5), nodule(SOLID, 16, score=0.12)))
    assert "score of 0.12: without such marks the category is 2" in findings.guidance.advice
    reviewed = advised(findings.reviewed("ada", datetime(2024, 1, 1), {1}))
    assert (reviewed.guidance.category, [finding.category for finding in reviewed.all_nodules]) == ("2", ["2", None])
    assert [tracked.history.category for tracked in tracked_nodules(reviewed)] == ["2", None]


def test_a_withdrawn_comparison_changes_the_categories():
    findings = advised(solid(7, (365, 9)))
    unlinked = findings.without_comparison("another patient's")
    assert (unlinked.guidance, unlinked.nodules[0].category) == (None, None)
    rules = [GuidanceRule(system="fleischner"), GuidanceRule(system="lung-rads", description="screening")]
    again = with_guidance_again(unlinked, findings.guidance.system, rules, 60, "F")
    assert (findings.guidance.category, again.guidance.category, again.nodules[0].category) == ("4B", "4A", "4A")
    assert with_guidance_again(unlinked, findings.guidance.system, [], 60, "F").nodules[0].category is None


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("mass", [nodule(SOLID, 30.1), nodule(GLASS, 97), nodule(PART, 97, 5)])
@pytest.mark.parametrize("fields", [{}, {"lungs_whole": False}, {"unassessed": [UnassessedLung("left", 300)]}])
def test_waiting_is_never_suggested_over_a_mass(system, mass, fields):
    for findings in (exam(nodule(SOLID, 7), mass), followed(mass, (400, mass), (400, mass))):
        guidance = advised(replace(findings, **fields), system, age=30).guidance
        assert guidance.advice.startswith("diagnostic work-up") and "months" not in guidance.advice
        assert advised(findings, system).nodules[-1].category in ("4B", None)
        assert guidance.category in ("4B", None) and guidance.nodule == len(findings.nodules)


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("found", [[], [nodule(SOLID, 4)], [nodule(SOLID, 7)]])
def test_waiting_is_never_suggested_over_unassessed_lung(system, found):
    guidance = advised(exam(*found, unassessed=[UnassessedLung("left", 300)]), system).guidance
    assert "could not be assessed" in guidance.advice and "CT" not in guidance.advice
    assert guidance.category == ("0" if system == "lung-rads" else None)


def test_partial_coverage_is_category_0_but_hides_no_4b():
    assert "would be category 4A" in advice(exam(nodule(SOLID, 9), lungs_whole=False))
    assert [category(exam(nodule(SOLID, mm), lungs_whole=False)) for mm in (9, 15)] == ["0", "4B"]


@pytest.mark.parametrize(
    ("findings", "risk", "expected"),
    [
        ([(SOLID, 5.4)], "low", "no routine follow-up ("),
        ([(SOLID, 5.4)], "high", "optional CT at 12 months ("),
        ([(SOLID, 5.4)], None, "at low risk, no routine follow-up; at high risk, optional CT"),
        ([(SOLID, 5.5)], "low", "CT at 6 to 12 months, then consider CT at 18 to 24"),
        ([(SOLID, 8.4)], "high", "CT at 6 to 12 months, then CT at 18 to 24"),
        ([(SOLID, 8.5)], "low", "consider CT at 3 months, PET/CT"),
        ([(SOLID, 30)], "high", "consider CT at 3 months, PET/CT"),
        ([(SOLID, 30.5)], "high", "does not cover a mass"),
        ([(SOLID, 5.4), (SOLID, 4)], "low", "no routine follow-up ("),
        ([(SOLID, 5.5), (SOLID, 4)], "low", "CT at 3 to 6 months, then consider CT at 18"),
        ([(SOLID, 8.5), (SOLID, 4)], "high", "CT at 3 to 6 months, then CT at 18 to 24 months; the most suspicious"),
        ([(SOLID, 8.4), (SOLID, 4)], "high", "CT at 3 to 6 months, then CT at 18 to 24 months ("),
        ([(GLASS, 5.4)], "high", "no routine follow-up ("),
        ([(GLASS, 5.5)], "low", "every 2 years until 5"),
        ([(PART, 5.4, 2)], "low", "no routine follow-up ("),
        ([(PART, 5.5, 2)], "low", "yearly CT for 5 years"),
        ([(PART, 12, 5.4)], "low", "yearly CT for 5 years"),
        ([(PART, 12, 5.5)], "low", "yearly CT is not enough"),
        ([(PART, 12, 8.4), (GLASS, 4)], "low", "yearly CT is not enough"),
        ([(PART, 12, 8.5)], "low", "PET/CT, biopsy or resection"),
        ([(GLASS, 28), (PART, 25, 15)], "low", "PET/CT, biopsy or resection. Nodule 2"),
        ([(GLASS, 5.4), (PART, 4, 1)], "low", "consider CT at 2 and 4 years"),
        ([(GLASS, 5.5), (PART, 4, 1)], "low", "by the most suspicious"),
        ([(GLASS, 7), (SOLID, 9)], "low", "tissue sampling. Subsolid: CT at 6 to 12"),
    ],
)
def test_fleischner(findings, risk, expected):
    assert expected in advice(exam(*(nodule(*sizes) for sizes in findings)), "fleischner", risk=risk)


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (followed(nodule(PART, 12, 3), (180, nodule(PART, 12, 4.9))), "Subsolid: CT at 3 to 6"),
        (followed(nodule(PART, 12, 3), (180, nodule(PART, 12, 5))), "PET/CT, biopsy or resection"),
        (followed(nodule(GLASS, 12), (180, nodule(PART, 12, 3))), "PET/CT, biopsy or resection"),
        (followed(nodule(PART, 7, 3), (180, nodule(SOLID, 7))), "PET/CT, biopsy or resection"),
        (exam(nodule(PART, 12, 6, spiculated=True)), "PET/CT, biopsy or resection"),
        (solid(3, (180, 5)), "has grown"),
        (solid(8, (180, 10), thickness_mm=5.1), "has grown"),
        (exam(nodule(SOLID, 16, **BENIGN)), "no follow-up for benign calcification"),
        (exam(nodule(SOLID, 7), nodule(SOLID, 9, **BENIGN)), "at low risk, CT at 6 to 12 months"),
    ],
)
def test_fleischner_on_change_shape_and_calcium(findings, expected):
    assert expected in advice(findings, "fleischner")


def test_fleischner_keeps_to_its_scope():
    findings = exam(nodule(SOLID, 7))
    assert ["does not apply" in advice(findings, "fleischner", age=age) for age in (34, 35, None)] == [
        True,
        False,
        False,
    ]
    assert advised(exam(), "fleischner").guidance is None
    assert advised(findings, "fleischner").nodules[0].category is None


SMOOTH = {"spiculated": False, "lobe": "RLL"}


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (exam(nodule(SOLID, 4.9)), "no follow-up"),
        (exam(nodule(SOLID, 16, **BENIGN)), "no follow-up"),
        (exam(nodule(SOLID, 5)), "CT at 1 year"),
        (exam(nodule(SOLID, 5.4)), "CT at 3 months, then"),
        (exam(nodule(SOLID, 7.9)), "CT at 3 months, then"),
        (exam(nodule(SOLID, 8, **SMOOTH)), "CT at 3 months, then"),
        (exam(nodule(SOLID, 12, **SMOOTH)), "PET/CT at a Brock risk of 10% or more; else"),
        (exam(nodule(SOLID, 4), nodule(SOLID, 20, **SMOOTH)), "PET/CT. Nodule 2"),
        (solid(20, (30, 20)), "PET/CT. "),
        (solid(7, (90, 7)), "CT at 1 year"),
        (solid(7, (90, 7), (275, 7)), "discharge"),
        (solid(7, (90, 7.6)), "diagnostic work-up"),
        (solid(7, (300, 7.6)), "CT at 1 year"),
        (solid(7, (365, 8.7)), "diagnostic work-up"),
        (solid(7, (365, 8.3)), "yearly CT or biopsy"),
        (solid(7, (365, 7.7)), "consider discharge"),
        (solid(7, (180, 7.4), (185, 7.8)), "consider discharge"),
        (solid(3, (90, 3.4)), "no follow-up"),
        (exam(nodule(GLASS, 4.9)), "no follow-up"),
        (exam(nodule(GLASS, 5)), "thin-section CT at 3 months"),
        (followed(nodule(GLASS, 6), (90, nodule(GLASS, 6))), "CT at 1, 2 and 4 years"),
        (followed(nodule(PART, 20, 5), (90, nodule(PART, 20, 5))), "consider biopsy"),
        (followed(nodule(GLASS, 6), (90, nodule(GLASS, 9))), "consider biopsy"),
        (followed(nodule(GLASS, 9), (90, nodule(PART, 9, 3))), "diagnostic work-up"),
    ],
)
def test_bts(findings, expected):
    assert advice(findings, "bts").startswith(expected)


def test_bts_says_when_its_growth_is_within_the_repeat_error():
    assert ["repeat error" in advice(solid(7, (90, mm)), "bts") for mm in (7.6, 9)] == [True, False]


@pytest.mark.parametrize("system", ["fleischner", "bts"])
def test_earlier_growth_is_not_forgotten(system):
    result = advised(solid(7, (365, 9), (90, 9), (90, 9)), system)
    assert "growth of nodule 1 at an earlier scan" in result.guidance.advice and result.nodules[0].brock is None
    assert "earlier scan" not in advice(solid(9, (90, 9), (90, 9)), system)


def test_the_brock_risk_spans_what_is_not_known():
    findings = exam(nodule(SOLID, 8, lobe="RUL", spiculated=False))
    risk = advised(findings, "bts", age=62, sex="F").nodules[0].brock
    assert (risk.low_percent, risk.high_percent, risk.unknown) == (5.8, 10.0, ["family history", "emphysema"])
    wide = advised(exam(nodule(SOLID, 8), nodule(SOLID, 4, score=0.1)), "bts", age=None).nodules[0].brock
    assert wide.low_percent < risk.low_percent and wide.high_percent > risk.high_percent and len(wide.unknown) == 7
    assert "Its Brock risk is 5.8 to 10.0%" in advice(findings, age=62, sex="F")


def test_no_brock_risk_is_given_where_it_would_mislead():
    for findings in (solid(5, (365, 7)), exam(nodule(SOLID, 40)), exam(nodule(SOLID, 9, **BENIGN))):
        assert advised(findings, "bts").nodules[0].brock is None


@pytest.mark.parametrize(("mm", "percent"), [(4, 80), (6, 80), (8, 53), (10, 39), (12, 30), (20, 25)])
def test_only_a_change_beyond_the_repeat_error_is_growth(mm, percent):
    before = nodule(SOLID, mm).volume_mm3
    within, beyond = (before * (1 + (percent + margin) / 100) for margin in (-1, 1))
    assert [growth.interval_change(before, after, 1) for after in (within, beyond)] == ["stable", "grown"]
    assert [growth.interval_change(after, before, 1) for after in (within, beyond)] == ["stable", "shrunk"]


def test_thick_slices_ask_for_more():
    assert [growth.interval_change(65, 125, thickness_mm) for thickness_mm in (2.5, 5)] == ["grown", "stable"]


def test_doubling_time():
    assert growth.doubling_days(100, 400, 300) == pytest.approx(150)
