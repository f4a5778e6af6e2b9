import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.plugin.config.errors import UserError
from pulmonode.plugin.workflow.inbound.study_lists import read_criteria


def read(folder, text):
    (folder / "list").write_bytes(text.encode())
    return read_criteria(folder / "list")


@pytest.mark.parametrize(
    "text",
    [
        "007\nA-8",
        "\ufeff# March\r\n 007 \r\n\r\nA-8\r\n007\r\n",
        '"007",,\n,,\n"A-8",,\n',
        "Cohort 2\n\nMRN;Accession No.;Name\n1;'007;x\n2;A-8;y\n",
        'Accession,Note\n007,"two\nlines"\nA-8,\n',
        'Name\tACCESSION\n\t="007"\ny\tA-8\n',
    ],
)
def test_lists_read_as_people_write_them(tmp_path, text):
    assert read(tmp_path, text) == [{"AccessionNumber": "007"}, {"AccessionNumber": "A-8"}]


def test_a_list_may_be_utf_16_but_in_no_unmarked_encoding(tmp_path):
    (tmp_path / "list").write_text("Accession\tName\r\nÅ-7\tx\r\n", encoding="utf-16")
    assert read_criteria(tmp_path / "list") == [{"AccessionNumber": "Å-7"}]
    (tmp_path / "list").write_text("Å-7", encoding="cp1252")
    with pytest.raises(UserError, match="not UTF-8"):
        read_criteria(tmp_path / "list")


@given(st.lists(st.from_regex(r"[0-9][A-Z0-9-]{0,15}", fullmatch=True), min_size=1, unique=True))
def test_identifiers_come_back_exactly(tmp_path_factory, ids):
    text = "\n".join(["Patient ID,Note", *(f"{one},x" for one in ids)])
    assert read(tmp_path_factory.mktemp("list"), text) == [{"PatientID": one} for one in ids]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "lists nothing"),
        ("1\n2,3", "line 2: give one"),
        ("1\n*", "line 2"),
        ("1.23E+11", "rounded"),
        ("Acc,X\n,1", "line 2"),
        pytest.param('Acc\n"' + "1234567\n" * 20_000, "quote left open", id="open quote"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text)
