import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pulmonode.dicom_node.series.spool import name_for, write_durably


@given(st.text() | st.text("./01\\\n"))
def test_any_uid_gives_one_plain_name(uid):
    assert name_for(uid)[0].isalnum()
    assert name_for(uid).replace(".", "").isalnum()


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path, monkeypatch):
    def full(handle):
        raise OSError(28, "No space left on device")

    write_durably(tmp_path / "a/b", b"old")
    monkeypatch.setattr(os, "fdatasync", full)
    with pytest.raises(OSError, match="No space"):
        write_durably(tmp_path / "a/b", b"new")
    assert [path.read_bytes() for path in (tmp_path / "a").iterdir()] == [b"old"]
