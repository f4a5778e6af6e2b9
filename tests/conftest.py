import zlib
from contextlib import closing
from copy import copy, deepcopy
from dataclasses import replace
from threading import Lock

import pytest
from cachetools import LRUCache, cached
from hypothesis import settings
from pydicom import dcmread

from pulmonode.plugin.analysis.analyzer import load_analyzer
from pulmonode.plugin.config.settings import Settings
from pulmonode.plugin.db.clock import using
from pulmonode.plugin.demo import phantom
from pulmonode.plugin.demo.peers import StandInPacs
from tests.clock import ManualClock
from tests.support import shared

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def clock():
    """The time of this process stands still until `clock.advance(seconds)`."""
    manual = ManualClock()
    with using(manual):
        yield manual


@pytest.fixture(scope="session")
def analyzer(tmp_path_factory):
    return load_analyzer(Settings(data_dir=tmp_path_factory.getbasetemp(), device="cpu"))


@pytest.fixture(scope="session")
def quick_analyzer(analyzer):
    """For tests of the workflow: the networks search the same pixels only once."""
    pipeline = copy(analyzer.pipeline)
    found = {}

    def key_of(source):
        return zlib.crc32(source.hu.tobytes()), source.affine.tobytes()

    @cached(LRUCache(12), key=key_of, lock=Lock())
    def prepare(source):
        return analyzer.pipeline.prepare(source)

    def nodules(source, *arguments):
        key = key_of(source)
        if key not in found:
            found[key] = analyzer.pipeline.nodules(source, *arguments)
        return list(found[key])

    object.__setattr__(pipeline, "prepare", prepare)
    object.__setattr__(pipeline, "nodules", nodules)
    return replace(analyzer, pipeline=pipeline)


@pytest.fixture(scope="session")
def small_chest():
    return phantom.chest(pixels=256, step_mm=2.5)


@pytest.fixture
def chest_images(small_chest):
    """A new study of the phantom each time."""
    return phantom.slices(small_chest)


@pytest.fixture(scope="session")
def new_study():
    """Makes studies of a coarse phantom with one large nodule, which are quick to send and to analyse."""
    ball = phantom.Ball((-88, 22, 30), 20)
    volume = phantom.chest([ball], pixels=128, step_mm=5)
    volume.affine[:3] *= 0.6

    def new_study(**fields):
        images = phantom.slices(volume)
        for image in images:
            image.update(fields)
        return images

    return new_study


@pytest.fixture(scope="session")
def visits():
    """Makes two studies a year apart: one ball has doubled, one is as it was, one is gone and one is new."""
    big, middle, small = phantom.NODULES
    grown, added = phantom.Ball(big.center_lps_mm, big.diameter_mm * 2 ** (1 / 3)), phantom.Ball((80, -20, 55), 7)
    before, after = (phantom.chest(balls, 256, 2.5) for balls in ([big, middle, small], [grown, middle, added]))
    after.affine[:3, 3] += (20, -15, 300)

    def visits(**fields):
        studies = phantom.slices(before), phantom.slices(after)
        for images, day in zip(studies, ("20210101", "20220101"), strict=True):
            for image in images:
                image.update({"StudyDate": day} | fields)
        return studies

    return visits


@pytest.fixture(scope="session")
def _real_images():
    images = [dcmread(path) for path in shared("ct/LIDC-IDRI-0003").iterdir()]
    for image in images:
        image.decompress(generate_instance_uid=False)
    return sorted(images, key=lambda image: image.ImagePositionPatient[2])


@pytest.fixture
def real_images(_real_images):
    """LIDC-IDRI-0003, uncompressed, from feet to head."""
    return deepcopy(_real_images)


@pytest.fixture
def pacs(tmp_path):
    with closing(StandInPacs(tmp_path / "pacs")) as pacs:
        yield pacs
