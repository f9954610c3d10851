"""Helpers that the tests share."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).parents[2]
FORMAT_V1 = REPOSITORY / "tests" / "data" / "format_v1"
PLUGIN_EXAMPLE = REPOSITORY / "examples" / "plugin"
STRIPES_MODEL = Path(__file__).with_name("stripes_model.py")


def require_resource(resource, reason):
    """Return `resource`. If it is falsy, skip the test, or fail it in CI."""
    if not resource:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return resource
