"""What is installed is one name, holds everything, and runs outside the checkout."""

import shutil
import site
import sys
import zipfile

import pytest

from tests.service import Service
from tests.support import ROOT, next_result, program, read_findings, run, save

USERS_SCRIPT = """
import migrations, models, plugin, pulmonode
assert migrations.MINE and models.MINE and plugin.MINE
print(pulmonode.__file__, *(findings.status for findings in pulmonode.analyze("ct")))
"""


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {item.filename: item for item in archive.infolist()}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


def test_the_wheel_has_one_top_level_name_and_small_weights(wheel):
    files = contents(wheel)
    assert {name.split("/")[0] for name in files if ".dist-info/" not in name} == {"pulmonode"}
    assert 0 < sum(item.file_size for name, item in files.items() if name.endswith(".safetensors")) < 25e6


@pytest.mark.parametrize("way", ["sdist", "git"])
def test_the_sdist_and_a_git_url_give_the_same_wheel(way, wheel, tmp_path):
    if way == "sdist":
        run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, ROOT)
        source = next(tmp_path.glob("*.tar.gz"))
    else:  # A repository of the files as they are now, committed or not.
        git = [program("git", "git"), "-C", tmp_path / "clone", "-c", "user.name=test", "-c", "user.email=test@invalid"]
        ignored = shutil.ignore_patterns(".git", ".venv*", ".*_cache", "__pycache__")
        shutil.copytree(ROOT, tmp_path / "clone", symlinks=True, ignore=ignored)
        for words in (["init"], ["add", "--all"], ["commit", "--message", "All"]):
            run(*git, *words)
        source = f"git+{(tmp_path / 'clone').as_uri()}"
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--no-cache-dir", "--wheel-dir", tmp_path]
    run(sys.executable, "-m", "pip", "wheel", *options, source)
    built, expected = (
        {name: item.CRC for name, item in contents(path).items()} for path in (tmp_path / wheel.name, wheel)
    )
    assert built == expected


def test_the_wheel_runs_beside_a_users_own_modules(wheel, tmp_path, new_study, pacs, monkeypatch):
    # The dependencies are borrowed by path, which does not bring the checkout's editable install along.
    monkeypatch.delenv("PYTHONPATH", raising=False)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))

    (tmp_path / "migrations").mkdir()
    for name in ("models.py", "plugin.py", "migrations/__init__.py"):
        (tmp_path / name).write_text("MINE = True")
    images = new_study()
    save(images, tmp_path / "ct")
    printed = run(python, "-c", USERS_SCRIPT, cwd=tmp_path).stdout
    assert printed.split() == [str(packages / "pulmonode/__init__.py"), "analyzed"]

    command = tmp_path / "venv/bin/pulmonode"
    run(command, "analyze", "ct", "--out", "out", cwd=tmp_path)
    assert [findings["status"] for findings in read_findings(tmp_path / "out").values()] == ["analyzed"]
    with Service(tmp_path, "--send-to", pacs.destination, command=[command]) as service:
        service.push(images)
        assert set(next_result(pacs, "OT")) == {"SR", "SEG", "OT"}
