"""Lung-RADS v2022 and Fleischner 2017, on both sides of every boundary."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.models.imaging import growth
from pulmonode.plugin.guidelines.fleischner import fleischner
from pulmonode.plugin.guidelines.lung_rads import category, lung_rads
from pulmonode.schema.change import Change, IntervalChange, PriorMeasurement
from pulmonode.schema.findings import Finding

SOLID, PART, GLASS = "solid", "part-solid", "non-solid"
NEW = Change(IntervalChange.NEW, ())


def nodule(kind, mm, solid=None, change=None):
    sizes = dict.fromkeys(["long_axis_mm", "short_axis_mm", "mean_diameter_mm"], mm)
    unused = dict.fromkeys(["tracking_uid", "center_lps_mm", "volume_mm3", "mean_hu", "side", "solid_volume_mm3"])
    return Finding(
        number=1, score=1, type=kind, solid_long_axis_mm=solid, calcified=False, change=change, **sizes, **unused
    )


def followed(kind, before, after, course, solid=(None, None), was=None, stable_days=0):
    prior = PriorMeasurement(1, 1, before, was or kind, solid[0], stable_days)
    return nodule(kind, after, solid[1], Change(course, (), prior, 0, round(after - before, 1)))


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
    assert {mm: category(nodule(kind, mm, change=change), 365) for mm in expected} == expected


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
    assert {sizes: category(nodule(PART, *sizes, change), 365) for sizes in expected} == expected


@pytest.mark.parametrize(
    ("finding", "days", "expected"),
    [
        (followed(SOLID, 4.0, 5.5, IntervalChange.GROWN), 365, "2"),
        (followed(SOLID, 4.0, 5.6, IntervalChange.GROWN), 365, "4A"),
        (followed(SOLID, 4.0, 5.6, IntervalChange.GROWN), 730, "2"),
        (followed(SOLID, 4.0, 5.6, IntervalChange.STABLE), 365, "2"),
        (followed(SOLID, 6.0, 7.9, IntervalChange.GROWN), 90, "4A"),
        (followed(SOLID, 6.0, 8.0, IntervalChange.GROWN), 90, "4B"),
        (followed(SOLID, 5.9, 6.0, IntervalChange.STABLE), 365, "3"),
        (followed(SOLID, 7.9, 8.0, IntervalChange.STABLE), 365, "4A"),
        (followed(SOLID, 8.0, 9.2, IntervalChange.GROWN), 365, "4A"),
        (followed(SOLID, 7, 7, IntervalChange.STABLE), 167, "3"),
        (followed(SOLID, 7, 7, IntervalChange.STABLE), 168, "2"),
        (followed(SOLID, 7, 7, IntervalChange.STABLE, stable_days=168), 30, "2"),
        (followed(SOLID, 9, 9, IntervalChange.STABLE), 83, "4A"),
        (followed(SOLID, 9, 9, IntervalChange.STABLE), 84, "3"),
        (followed(SOLID, 9, 9, IntervalChange.STABLE), 900, "3"),
        (followed(SOLID, 9, 9, IntervalChange.STABLE, stable_days=84), 167, "3"),
        (followed(SOLID, 9, 9, IntervalChange.STABLE, stable_days=84), 168, "2"),
        (followed(SOLID, 12, 9, IntervalChange.SHRUNK), 84, "3"),
        (followed(SOLID, 15, 15, IntervalChange.STABLE), 900, "4B"),
        (followed(PART, 10, 10, IntervalChange.STABLE, (2, 3.5)), 365, "2"),
        (followed(PART, 10, 10, IntervalChange.STABLE, (2, 3.6)), 365, "4A"),
        (followed(PART, 10, 10, IntervalChange.STABLE, (2, 4)), 365, "4B"),
        (followed(PART, 10, 10, IntervalChange.STABLE, (None, 3.9), GLASS), 365, "4A"),
        (followed(PART, 10, 10, IntervalChange.STABLE, (None, 4), GLASS), 365, "4B"),
        (followed(GLASS, 20, 29.9, IntervalChange.GROWN), 365, "2"),
        (followed(GLASS, 30, 31.6, IntervalChange.GROWN), 365, "3"),
        (followed(GLASS, 30, 31.5, IntervalChange.GROWN), 365, "2"),
        (followed(GLASS, 30, 30, IntervalChange.STABLE), 167, "3"),
    ],
)
def test_lung_rads_at_follow_up(finding, days, expected):
    assert category(finding, days) == expected


def test_an_exam_takes_its_worst_nodule_or_is_incomplete():
    findings = [nodule(SOLID, 5), nodule(SOLID, 9), nodule(GLASS, 31)]
    assert [lung_rads(*case).category for case in (([], 0, True), (findings, 0, True), (findings, 0, False))] == [
        "1",
        "4A",
        "0",
    ]
    assert "4A" in lung_rads(findings, 0, False).advice
    assert ["infection" in lung_rads([nodule(SOLID, 3, change=NEW)] * count, 90, True).advice for count in (6, 7)] == [
        False,
        True,
    ]


@given(st.sampled_from([SOLID, PART, GLASS]), st.sampled_from([None, NEW]), st.floats(3, 40), st.floats(0, 20))
def test_a_larger_nodule_is_never_less_suspicious(kind, change, mm, more):
    assert category(nodule(kind, mm, mm / 2, change), 365) <= category(
        nodule(kind, mm + more, (mm + more) / 2, change), 365
    )


@pytest.mark.parametrize(
    ("findings", "risk", "expected"),
    [
        ([(SOLID, 5.4)], "low", "no routine follow-up ("),
        ([(SOLID, 5.4)], "high", "optional CT at 12 months ("),
        ([(SOLID, 5.4)], None, "at low risk, no routine follow-up; at high risk, optional CT"),
        ([(SOLID, 5.5)], "low", "CT at 6 to 12 months, then consider CT at 18 to 24"),
        ([(SOLID, 8.4)], "high", "CT at 6 to 12 months, then CT at 18 to 24"),
        ([(SOLID, 8.5)], "low", "consider CT at 3 months, PET/CT"),
        ([(SOLID, 30.4)], "high", "consider CT at 3 months, PET/CT"),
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
        ([(GLASS, 5.4), (PART, 4, 1)], "low", "consider CT at 2 and 4 years"),
        ([(GLASS, 5.5), (PART, 4, 1)], "low", "by the most suspicious"),
        ([(GLASS, 7), (SOLID, 9)], "low", "tissue sampling. Subsolid: CT at 6 to 12"),
    ],
)
def test_fleischner(findings, risk, expected):
    assert expected in fleischner([nodule(*one) for one in findings], 60, risk).advice


def test_fleischner_keeps_to_its_scope():
    assert ["does not apply" in fleischner([nodule(SOLID, 7)], age, None).advice for age in (34, 35, None)] == [
        True,
        False,
        False,
    ]
    assert "has grown" in fleischner([followed(SOLID, 3, 5, IntervalChange.GROWN)], 60, "low").advice
    assert fleischner([], 60, None) is None


@pytest.mark.parametrize(
    ("before", "after", "thickness_mm", "expected"),
    [
        (4000, 4999, 1, "stable"),
        (4000, 5000, 1, "grown"),
        (5000, 4000, 1, "shrunk"),
        (65, 90, 1, "stable"),
        (65, 100, 1, "grown"),
        (65, 100, 2.5, "stable"),
    ],
)
def test_only_a_change_beyond_measurement_error_is_growth(before, after, thickness_mm, expected):
    assert growth.interval_change(before, after, thickness_mm) == expected
    assert growth.doubling_days(100, 400, 300) == pytest.approx(150)
