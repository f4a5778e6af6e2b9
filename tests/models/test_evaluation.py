import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.models.data.dataset import Case, Labels
from pulmonode.models.data.luna_csv import read_points
from pulmonode.models.errors import DataError
from pulmonode.models.evaluation import froc
from pulmonode.models.evaluation.composite import composites
from pulmonode.models.imaging.sampling import to_1mm
from pulmonode.plugin.demo import phantom
from tests.support import PULMONODE, run, shared

HEADER = "seriesuid,coordX,coordY,coordZ,diameter_mm"


def test_the_official_scorers_counts_are_reproduced(tmp_path):
    fixture, luna = shared("scorer_fixture"), shared("luna16")
    labels = ["--nodules", luna / "annotations.csv", "--excluded", luna / "annotations_excluded.csv"]
    run(
        *PULMONODE,
        "evaluate",
        "marks",
        fixture / "marks.csv",
        *labels,
        "--series",
        fixture / "seriesuids.csv",
        "--out",
        tmp_path,
    )
    expected = re.findall(
        r"(?:positives|False negatives|excluded nodules|on a nodule): (\d+)", (fixture / "expected.txt").read_text()
    )
    assert list(json.loads((tmp_path / "figures.json").read_text())["counts"].values()) == [int(n) for n in expected]
    assert (tmp_path / "froc.png").stat().st_size


def test_hits_doubles_exclusions_and_false_marks():
    labels = Labels(np.array([[0, 0, 0, 10], [50, 0, 0, 4.0]]), np.array([[0, 30, 0, 10.0]]))
    marks = np.array([[4.9, 0, 0, 0.5], [0, 1, 0, 0.8], [52, 0, 0, 0.7], [0, 33, 0, 0.9]])
    scored = froc.score_scan(marks, labels)
    assert scored.nodule_scores.tolist() == [0.8, froc.MISSED]
    assert (scored.false_scores.tolist(), scored.on_excluded, scored.doubles) == ([0.7], 1, 1)


@given(st.lists(st.lists(st.floats(0, 1), max_size=12), min_size=1, max_size=6))
def test_a_threshold_is_the_lowest_that_keeps_the_rate(scans):
    scores = np.concatenate(scans)
    for rate, threshold in zip(froc.RATES, froc.thresholds([np.array(scan) for scan in scans]), strict=True):
        assert (scores > threshold).sum() <= rate * len(scans)
        assert threshold == froc.MISSED or (scores >= threshold).sum() > rate * len(scans)


def test_a_cube_is_set_where_its_surroundings_match():
    ball, none = phantom.Ball((-112, 4, -20), 12), np.empty((0, 4))
    with_ball, without = (to_1mm(phantom.chest(balls, pixels=170, step_mm=2)).volume() for balls in ([ball], []))
    box = tuple(slice(int(at) - 25, int(at) + 25) for at in with_ball.to_index(ball.center_lps_mm))
    cube = Case("c", "c", "c", 0, "cube", with_ball.crop(box), Labels(np.array([[*ball.center_lps_mm, 12.0]]), none))
    ((composite, placed),) = composites([cube], [Case("h", "h", "h", 0, "scan", without, Labels(none, none))])
    (nodule,) = composite.labels.nodules
    assert placed == [cube]
    assert nodule[:2] == pytest.approx(ball.center_lps_mm[:2], abs=7)
    assert composite.volume.hu[tuple(composite.volume.to_index(nodule[:3]).round().astype(int))] > -100


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n1.2,-1.5,2,3,4",
        f"\ufeffMarks, March\r\n\r\n{HEADER.upper()},,\r\n,,,,\r\n 1.2 , -1.5, 2, 3, 4,,\r\n",
        f"{HEADER.replace(',', ';')}\n1.2;-1,5;2;3;4",
        f'{HEADER}\n,mm,mm,mm,mm\n1.2,"-1,5",2,3,4 mm\nTotal,-1.5,2,3,4',
        "SeriesInstanceUID,x_mm,y_mm,z_mm,Diameter\n'1.2,-1.5,2,3,4",
        "note\tDiameter (mm)\tcoordZ\tcoordY\tcoordX\tSeries UID\nx\t4\t3\t2\t\N{MINUS SIGN}1.5\t1.2",
    ],
)
def test_tables_read_as_spreadsheets_save_them(tmp_path, text):
    (tmp_path / "marks.csv").write_bytes(text.encode())
    assert {k: v.tolist() for k, v in read_points(tmp_path / "marks.csv", "diameter_mm").items()} == {
        "1.2": [[-1.5, 2, 3, 4]]
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b", "needs a header"),
        (f"{HEADER}\n1.2,1,,3,4", "line 2: coordY"),
        (f"{HEADER}\n1.2,1,5,2,3,4", "more cells"),
        (f'{HEADER}\n1.2,1,2,"1,190",4', "line 2: coordZ"),
    ],
)
def test_a_bad_table_names_the_line(tmp_path, text, message):
    (tmp_path / "marks.csv").write_text(text)
    with pytest.raises(DataError, match=message):
        read_points(tmp_path / "marks.csv", "diameter_mm")
