"""Under nbval the notebooks write to a temporary folder, and skip without their data."""

import os
import tempfile

import pytest
from support import obstacle


def pytest_configure(config):
    folder = tempfile.TemporaryDirectory()
    config.add_cleanup(folder.cleanup)
    os.environ["MMDODE_OUTPUT"] = folder.name


def pytest_collection_modifyitems(items):
    reasons = {
        path: obstacle(path) for path in {i.path for i in items if i.path.suffix == ".ipynb"}
    }
    for item in items:
        if reasons.get(item.path):
            item.add_marker(pytest.mark.skip(reason=reasons[item.path]))
