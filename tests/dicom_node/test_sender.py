from contextlib import closing

from pydicom import uid

from pulmonode.dicom_node.net.association import RemoteAE
from pulmonode.dicom_node.net.peers import Peer
from pulmonode.dicom_node.net.storage_scu import send
from pulmonode.plugin.analysis.batch import analyze_study
from pulmonode.plugin.demo.peers import StandInPacs
from tests.support import save, study_in


def test_a_pacs_without_seg_still_gets_the_report(analyzer, chest_images, tmp_path):
    analyze_study(analyzer, study_in(save(chest_images, tmp_path / "ct")), tmp_path / "out", 0)
    files = sorted(tmp_path.glob("out/*/*.dcm"))
    with closing(StandInPacs(tmp_path / "pacs", classes=[uid.Comprehensive3DSRStorage])) as pacs:
        errors = list(send(files, RemoteAE("PULMONODE", Peer.parse(pacs.destination))))
    assert errors == [
        *["Secondary Capture Image Storage is not accepted"] * 4,
        "Segmentation Storage is not accepted",
        None,
    ]
    assert pacs.arrived.get_nowait().name.startswith("SR")
