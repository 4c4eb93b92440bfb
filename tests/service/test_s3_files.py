import gzip

import pytest
import s3fs

from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import find_files
from evalclimb.stages.cases.preview import preview


@pytest.mark.slow
def test_a_source_may_be_a_glob_or_a_folder_in_a_bucket(s3, monkeypatch):
    for name, value in s3.keys.items():
        monkeypatch.setenv(f"AWS_{name.upper()}", value)
    s3fs.S3FileSystem.clear_instance_cache()
    folder = s3.folder()
    s3.fs.pipe_file(f"{folder}/a.csv", b"text,label\none,a\n")
    s3.fs.pipe_file(f"{folder}/day/b.jsonl.gz", gzip.compress(b'{"text": "two"}\n'))
    s3.fs.pipe_file(f"{folder}/day/c.json", b'[{"text": "three"}]')
    try:
        assert [case.input for case in preview(folder).cases] == ["one", "two", "three"]
        assert [case.input for case in preview(f"{folder}/day/*.gz").cases] == ["two"]
        assert len({file.digest() for file in find_files(folder, ".")}) == 3
        with pytest.raises(InputError, match="no such file"):
            preview(f"{folder}/none.csv")
    finally:
        s3fs.S3FileSystem.clear_instance_cache()
