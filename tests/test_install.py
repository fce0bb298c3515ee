"""The README's example, and the disk cache under hard conditions."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import mmdode_lib as md

pytestmark = pytest.mark.slow

PROGRAM = (
    "import mmdode_lib as md; print(round(md.mmd2([0, 1], [0, 2, 4], md.Gaussian(1)).item(), 6))"
)


def launch(folder, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    return subprocess.Popen(
        [sys.executable, "-B", "-c", PROGRAM], cwd=folder, env=environment, stdout=subprocess.PIPE
    )


def works(process):
    return process.communicate()[0].strip() == b"-0.089748"


def test_the_readme_example_runs():
    readme, names = Path(__file__).parents[1].joinpath("README.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert names["fit"].converged and abs(names["fit"].params["k3"] - 3) < 0.03


def test_two_processes_compile_at_once_and_a_damaged_cache_heals(tmp_path):
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert all(map(works, [launch(tmp_path, **cache) for _ in range(2)]))
    files = list(tmp_path.rglob("*.nb?"))
    assert len(files) >= 2
    for damage, suffix in (
        (lambda data: data[: len(data) // 2], ".nbc"),
        (lambda data: b"\0" * 99, ".nbi"),
    ):
        for path in files:
            if path.suffix == suffix and path.exists():
                path.write_bytes(damage(path.read_bytes()))
        assert works(launch(tmp_path, **cache))


def test_an_install_where_no_cache_can_be_written(tmp_path):
    """A file stands where each cache folder would go, which stops even the superuser."""
    package = tmp_path / "mmdode_lib"
    shutil.copytree(Path(md.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    for source in list(package.rglob("__init__.py")):
        source.with_name("__pycache__").touch()
    blocked = str(package / "__pycache__")
    assert works(launch(tmp_path, HOME=blocked, XDG_CACHE_HOME=blocked))
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_examples_of_models_run():
    page = Path(__file__).parents[1].joinpath("docs/model.md").read_text(encoding="utf-8")
    examples = [
        code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "y = " in code
    ]
    assert len(examples) == 2
    for code in examples:
        exec(code, names := {"md": md, "torch": torch})
        assert names["y"].isfinite().all()
