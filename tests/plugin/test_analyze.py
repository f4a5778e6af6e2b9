import highdicom as hd
import pytest
from pydicom import dcmread
from pydicom.sr.codedict import codes

from pulmonode.plugin.analysis.analyzer import Analyzer
from pulmonode.plugin.demo import phantom
from tests.support import (
    NODULES_0003,
    PULMONODE,
    analyze_folder,
    centers,
    comments,
    dciodvfy_errors,
    nearest_mm,
    read_findings,
    run,
    save,
    shared,
)


@pytest.fixture
def analyze(analyzer, tmp_path):
    """Analyse images, and return the first one's findings.json and result folder."""

    def analyze(images, analyzer=analyzer):
        summaries = analyze_folder(analyzer, save(images, tmp_path / "ct"), tmp_path / "out")
        return summaries[images[0].SeriesInstanceUID].to_dict(), tmp_path / "out" / images[0].SeriesInstanceUID

    return analyze


@pytest.mark.long
def test_the_command_lists_the_best_hundred_marks_of_a_real_scan(tmp_path):
    done = run(*PULMONODE, "analyze", shared("ct/LIDC-IDRI-0003"), "--out", tmp_path, "--min-score", 0)
    ((uid, summary),) = read_findings(tmp_path).items()
    scores = [nodule["score"] for nodule in summary["nodules"]]
    assert len(scores) == 100
    assert scores == sorted(scores, reverse=True)
    assert nearest_mm(NODULES_0003, centers(summary)[:6]).max() < 3
    assert summary["timings_s"]["total"] > summary["timings_s"]["read"] > 0
    assert len(dcmread(tmp_path / uid / "seg.dcm").SegmentSequence) == 100
    assert "Not for diagnosis" in done.stdout


def test_balls_are_found_measured_and_reported(analyze):
    summary, folder = analyze(phantom.slices(phantom.chest()))
    groups = hd.sr.srread(folder / "sr.dcm").content.get_volumetric_roi_measurement_groups()
    assert len(groups) == len(summary["nodules"]) == len(phantom.NODULES)
    for ball in phantom.NODULES:
        number = nearest_mm(centers(summary), [ball.center_lps_mm]).argmin()
        nodule = summary["nodules"][number]
        group = groups[nodule["number"] - 1]
        side = "left" if ball.center_lps_mm[0] > 0 else "right"
        assert nodule["center_lps_mm"] == pytest.approx(ball.center_lps_mm, abs=1.5)
        assert nodule["mean_diameter_mm"] == pytest.approx(ball.diameter_mm, abs=1.5)
        assert (nodule["side"], nodule["type"], nodule["calcified"]) == (side, "solid", False)
        assert group.get_measurements(codes.SCT.LongAxis)[0].value == nodule["long_axis_mm"]
        assert group.finding_sites[0].laterality.meaning.lower() == side
        assert group.tracking_uid == nodule["tracking_uid"]


def test_a_mass_is_one_finding_and_other_kinds_are_told_apart(analyze):
    balls = [
        phantom.Ball((-80, 20, 20), 50),
        phantom.Ball((92, 38, -20), 9, 700),
        phantom.Ball((80, -20, 55), 14, -600),
    ]
    summary, _ = analyze(phantom.slices(phantom.chest(balls)))
    distances = [nearest_mm(centers(summary), [ball.center_lps_mm]) for ball in balls]
    assert [(mm < ball.diameter_mm / 2 + 3).sum() for mm, ball in zip(distances, balls, strict=True)] == [1, 1, 1]
    mass, stone, haze = (summary["nodules"][mm.argmin()] for mm in distances)
    assert mass["mean_diameter_mm"] == pytest.approx(50, abs=5)
    assert (stone["calcified"], haze["type"]) == (True, "non-solid")


def test_no_findings_give_a_careful_report_and_no_segmentation(analyze):
    summary, folder = analyze(phantom.slices(phantom.chest([], pixels=256, step_mm=2.5)))
    assert (summary["status"], summary["nodules"]) == ("analyzed", [])
    text = comments(dcmread(folder / "sr.dcm"))
    assert "No candidates detected; this does not exclude nodules" in text
    assert "3 to 150 mm" in text
    assert not (folder / "seg.dcm").exists()
    assert dciodvfy_errors(folder / "sr.dcm") == []


def test_a_gap_is_refused_and_never_reads_as_clear(analyze, chest_images):
    summary, folder = analyze(chest_images[:50] + chest_images[51:])
    assert (summary["status"], summary["reason"]) == ("refused", "missing_slices")
    sr = dcmread(folder / "sr.dcm")
    assert "NOT ANALYZED" in sr.SeriesDescription
    assert "5.0 mm gap" in comments(sr)
    assert "No candidates" not in comments(sr)
    assert dciodvfy_errors(folder / "sr.dcm") == []


def test_no_lungs_is_skipped_without_a_report(analyze):
    summary, folder = analyze(phantom.slices(phantom.chest([], pixels=128, step_mm=8, lungs=False)))
    assert (summary["status"], summary["reason"]) == ("skipped", "no_lungs")
    assert [path.name for path in folder.iterdir()] == ["findings.json"]


def test_a_fault_of_ours_is_a_failure_that_quotes_nothing(analyze, analyzer, chest_images, monkeypatch, caplog):
    def fail(*_):
        raise ValueError(str(chest_images[0].PatientName))

    monkeypatch.setattr(type(analyzer.pipeline), "nodules", fail)
    summary, folder = analyze(chest_images)
    assert (summary["status"], summary["reason"]) == ("failed", "internal_error")
    assert "NOT ANALYZED" in comments(dcmread(folder / "sr.dcm"))
    assert "ValueError" in caplog.text
    assert "Phantom" not in caplog.text


def test_a_second_run_leaves_no_stale_segmentation(analyze, analyzer, chest_images):
    _, folder = analyze(chest_images)
    assert (folder / "seg.dcm").exists()
    summary, _ = analyze(chest_images, Analyzer(analyzer.pipeline, min_score=1.1))
    assert summary["nodules"] == []
    assert not (folder / "seg.dcm").exists()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_uid_is_not_trusted_as_a_path(analyzer, chest_images, tmp_path):
    for image in chest_images[:2]:
        image.SeriesInstanceUID = "../escaped"
    analyze_folder(analyzer, save(chest_images[:2], tmp_path / "ct"), tmp_path / "out")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ct", "out"]
    assert [summary["reason"] for summary in read_findings(tmp_path / "out").values()] == ["not_a_volume"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "no CT image among the 1 files"),
        (["--device", "tpu9"], "'tpu9' is not"),
        (["--model", "."], "not a usable"),
    ],
)
def test_bad_input_gets_one_clear_line(tmp_path, options, message):
    (tmp_path / "notes.txt").write_text("not DICOM")
    done = run(*PULMONODE, "analyze", ".", "--out", "out", *options, ok=(2,), cwd=tmp_path)
    assert message in done.stderr
    assert "Traceback" not in done.stderr
