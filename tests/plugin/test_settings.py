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


@pytest.mark.parametrize(
    ("text", "message"),
    [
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
