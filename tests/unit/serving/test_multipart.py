import tempfile

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from urllib3 import encode_multipart_formdata

from pixward_lab.serving.errors import RequestError
from pixward_lab.serving.multipart import extract_file


@given(st.binary())
@example(b"\r\n--")
def test_file_is_extracted_unchanged(file):
    assert extract_file(*encode_multipart_formdata({"note": "text", "file": ("a.png", file)})) == file


def test_large_file_is_not_spooled_to_disk(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    file = bytes(8 * 2**20)
    assert extract_file(*encode_multipart_formdata({"file": ("a.png", file)})) == file


def test_truncated_body_is_rejected():
    body, content_type = encode_multipart_formdata({"file": ("a.png", bytes(1000))})
    with pytest.raises(RequestError, match="got 0"):
        extract_file(body[:-100], content_type)
