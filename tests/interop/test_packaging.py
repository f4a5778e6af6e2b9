"""The wheel holds everything, and runs outside the checkout."""

import site
import sys
import zipfile

from tests.service import Service
from tests.support import ROOT, next_result, read_findings, run, save


def test_the_wheel_analyzes_and_serves_in_a_new_venv(tmp_path, chest_images, pacs):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    weights = [item for item in zipfile.ZipFile(wheel).infolist() if item.filename.endswith(".safetensors")]
    assert 0 < sum(item.file_size for item in weights) < 25e6

    # The dependencies are borrowed by path, which does not bring the checkout's editable install along.
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    assert str(packages) in run(python, "-c", "import pulmonode; print(pulmonode.__file__)", cwd=tmp_path).stdout

    (tmp_path / "models").mkdir()
    (tmp_path / "models/__init__.py").write_text("raise SystemExit('a stray folder hid the package')")
    command = tmp_path / "venv/bin/pulmonode"
    run(command, "analyze", save(chest_images, tmp_path / "ct"), "--out", "out", cwd=tmp_path)
    assert [summary["status"] for summary in read_findings(tmp_path / "out").values()] == ["analyzed"]
    with Service(tmp_path, "--send-to", pacs.destination, command=[command]) as service:
        service.push(chest_images)
        assert set(next_result(pacs)) == {"SR", "SEG", "OT"}
