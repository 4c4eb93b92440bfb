import json

import pytest

from evalclimb.stages.cases.preview import preview


@pytest.fixture
def read(tmp_path):
    """Previews content: bytes, text, a list of records as JSON Lines, or one JSON object."""

    def write_and_preview(content, name="export", **source):
        if isinstance(content, list):
            content = "".join(json.dumps(record) + "\n" for record in content)
        elif isinstance(content, dict):
            content = json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return preview(tmp_path / name, **source)

    return write_and_preview
