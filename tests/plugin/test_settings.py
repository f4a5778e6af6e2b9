import pytest

from pulmonode.dicom_node.net.peers import Peer
from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.config.settings import Settings, load_settings
from tests.support import ROOT


def load(tmp_path, text, **options):
    (tmp_path / "settings.toml").write_bytes(text.encode())
    return load_settings(tmp_path / "settings.toml", data_dir=tmp_path, **options)


def test_the_example_holds_every_setting_and_changes_none(tmp_path):
    example = ROOT / "deploy/pulmonode.toml"
    assert load_settings(example, data_dir=tmp_path) == Settings(data_dir=tmp_path)
    assert [name for name in Settings.model_fields if name not in example.read_text()] == []


def test_a_file_from_windows_reads_and_options_win(tmp_path):
    settings = load(tmp_path, '\ufeffport = 104\r\nsend_to = " MY PACS@[::1]:104 "\r\n', port=105, http_port=None)
    assert (settings.port, settings.send_to) == (105, [Peer("MY PACS", "::1", 104)])
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


def test_an_address_names_its_protocol_and_credentials_are_beside_the_file(tmp_path):
    settings = load(
        tmp_path,
        """send_to = [" MLLP://[::1]:2575/ ", "HTTPS://Archive.example.org/dicom-web/studies/"]
        destinations = [{address = "http://[::1]:8042/", token_file = "a.token"}]
        sign_on = {issuer = "https://login.example.org", client_id = "a", roles.reader = "Radiologists"}""",
    )
    assert {name: peer.protocol for name, peer in settings.destinations_by_name.items()} == {
        "mllp://[::1]:2575": "HL7 v2",
        "https://Archive.example.org/dicom-web": "DICOMweb",
        "http://[::1]:8042": "DICOMweb",
    }
    assert settings.destinations[0].token_file == tmp_path / "a.token"
    assert Settings.model_validate_json(settings.model_dump_json()) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('send_to = "https://ada:secret@archive/web"', "^(?!.*secret).*no user, password"),
        ('send_to = "https://archive:99999/web"', "is not a URL"),
        ('send_to = "mllp://ris"', "mllp://HOST:PORT"),
        ('send_to = "mllp://ris:2575"\nconsole.enabled = false', "needs the console or unreviewed"),
        ('pacs.address = "mllp://ris:2575"', "is no PACS"),
        ('pacs = {address = "http://archive/web", tls = true}', "starts with https"),
        ('pacs = {address = "https://archive/web", user = "ada"}', "both user and password_file"),
        ('destinations = [{address = "https://archive/web", commitment = true}]', "only for a DIMSE address"),
        ('destinations = [{address = "PACS@archive:104", unreviewed = true}]', "only for an HL7 address"),
        ('sign_on = {issuer = "http://login", client_id = "a", roles.reader = "R"}', "must start with https"),
        ('host = "0.0.0.0"', "list who may call"),
        ('console.host = "0.0.0.0"', "certificate and key, or the proxies"),
        ('console.proxies = "10.0.0.1"', "needs the url"),
        ('audit.repository = "syslog"', "write HOST:PORT"),
        ('audit.repository = "syslog:6514"', r"needs a \[tls\] section"),
        ("prot = 104", "prot: no such setting"),
        ("port = 70000", "port: .* 65535"),
        ('send_to = ["pacs:104"]', "write AET@HOST:PORT"),
        ('allowed_callers = ["CT1"]', "write AET@ADDRESS"),
        ('ae_title = "SEVENTEEN_LETTERS"', "1 to 16"),
        ("port 104", "not valid TOML.*line 1"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, text)
