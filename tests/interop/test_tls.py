"""TLS with certificates on both sides: DCMTK calls us, and we call Orthanc."""

import socket

import pytest
import trustme

from pulmonode.plugin.demo.peers import free_port
from tests.interop.orthanc import Orthanc
from tests.service import Service
from tests.support import program, run, save, wait_for


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA(key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, issuer in (("us", authority), ("peer", authority), ("stranger", trustme.CA())):
        leaf = issuer.issue_cert("127.0.0.1", key_type=trustme.KeyType.RSA)
        leaf.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        leaf.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


@pytest.fixture(scope="module")
def site(pki):
    theirs = {"Enabled": True, "Certificate": str(pki / "peer.pem"), "PrivateKey": str(pki / "peer.key")}
    theirs |= {"TrustedCertificates": str(pki / "ca.pem"), "RemoteCertificateRequired": True}
    with Orthanc(pki / "orthanc", **{f"DicomTls{key}": value for key, value in theirs.items()}) as orthanc:
        tls = {"certificate": "us.pem", "key": "us.key", "trusted": "ca.pem", "port": free_port(), "only": True}
        misnamed = orthanc.destination.replace("127.0.0.1", "localhost")
        destinations = [{"address": address, "tls": True} for address in (orthanc.destination, misnamed)]
        with Service(pki, tls=tls, destinations=destinations) as service:
            service.orthanc, service.tls_port = orthanc, tls["port"]
            yield service


def dcmtk(site, tool, security, *rest, ok=(0,)):
    return run(
        program(tool, "dcmtk"),
        *security,
        "-aec",
        "PULMONODE",
        "127.0.0.1",
        site.tls_port,
        *rest,
        ok=ok,
        cwd=site.folder,
    )


def test_a_scan_comes_in_and_its_result_goes_out_only_to_the_certified_name(site, new_study, tmp_path):
    with socket.create_connection(("127.0.0.1", site.tls_port)):  # A silent caller holds up nobody.
        dcmtk(
            site, "storescu", ["+tls", "peer.key", "peer.pem", "+cf", "ca.pem"], *save(new_study(), tmp_path).iterdir()
        )
    wait_for(lambda: [event["kind"] for event in site.events("deliver")].count("sr") == 2)
    outcomes = {("localhost" in event["address"], event["outcome"]) for event in site.events("deliver")}
    assert outcomes == {(False, "success"), (True, "failure")}
    assert len(site.orthanc.find(Modality="SR")) == 1
    assert "trust the other's certificate" in site.cli("doctor", ok=(1,)).stdout


@pytest.mark.parametrize(
    "security", [[], ["+tla", "+cf", "ca.pem"], ["+tls", "stranger.key", "stranger.pem", "+cf", "ca.pem"]]
)
def test_callers_without_a_trusted_certificate_are_turned_away(site, security):
    before = len(site.events("reject"))
    dcmtk(site, "echoscu", security, ok=(1,))
    assert wait_for(lambda: site.events("reject")[before:])[0]["why"].startswith("TLS failed")


def test_the_plain_port_is_closed(site):
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", site.port))
