"""Sources that take each new or changed file of a folder or a bucket."""

from collections.abc import Iterator
from glob import has_magic
from pathlib import Path, PurePosixPath
from typing import Any

import fsspec
from pydantic import Field

from evalclimb.blocks.access import S3Keys
from evalclimb.blocks.source import Source
from evalclimb.ground.base.errors import InputError
from evalclimb.ground.formats.files import s3_objects
from evalclimb.stages.cases.watermark import Record, Watermark


class FileSource(Source):
    """Files that keep arriving in a folder, in any format that evalclimb reads."""

    _block_type_name = "Evalclimb File Source"

    path: str = Field(description="An absolute folder, file or pattern, such as /logs/**/*.jsonl.")

    def read(self, watermark: Watermark) -> Iterator[Record]:
        path = Path(self.path).expanduser()
        if not path.is_absolute():
            raise InputError(f"{self.path!r} is relative; give the block an absolute path.")
        if not has_magic(self.path) and not path.exists():
            raise InputError(f"{self.path!r} does not exist; correct the block's path.")
        fs = fsspec.filesystem("file")
        listed = (fs.glob if has_magic(str(path)) else fs.find)(str(path), detail=True)
        return _new_files(fs, listed, watermark, version="mtime")


class S3Source(S3Keys, Source):
    """Files that keep arriving on S3, in any format that evalclimb reads."""

    _block_type_name = "Evalclimb S3 Source"

    url: str = Field(
        title="Location",
        description="A prefix or pattern, such as s3://logs/chat/**/*.jsonl.gz.",
        pattern="^s3://.",
    )

    def read(self, watermark: Watermark) -> Iterator[Record]:
        options = {name: value.get_secret_value() for name, value in self.s3_options().items()}
        fs, path = fsspec.url_to_fs(self.url, use_listings_cache=False, **options)
        if fs.isfile(path):
            listed = {path: fs.info(path)}
        else:
            listed = s3_objects(fs, path if has_magic(path) else f"{path}/**")
        return _new_files(fs, listed, watermark, version="ETag")


def _new_files(
    fs: Any, listed: dict[str, Any], watermark: Watermark, version: str
) -> Iterator[Record]:
    """Everything is listed each time, so a file is never too late, whatever its name or date."""
    for name, about in sorted(listed.items()):
        # Writers keep unfinished files and markers such as _SUCCESS beside their output.
        is_marker = PurePosixPath(name).name.startswith((".", "_"))
        if about["type"] != "file" or is_marker or not about["size"]:
            continue
        key = f"{name} {about['size']} {about[version]}"
        if key not in watermark:
            with fs.open(name) as file:
                yield Record(key, file, name=name)
