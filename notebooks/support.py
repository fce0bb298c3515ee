"""Where the notebooks write their files, which of them cannot run, and how to run them all."""

import os
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

import mmdode_lib as md

HERE = Path(__file__).parent
LABELS = {"theta1": "θ₁", "theta2": "θ₂", "theta3": "θ₃", "theta4": "θ₄"}
COLOURS = {  # one for each method, in all figures
    "truth": "0.35",
    "SGD": md.plots.BLUE,
    "natural SGD": md.plots.ORANGE,
    "natural SGD as printed": md.plots.YELLOW,
    "Adam": md.plots.GREEN,
    "thesis's recipe": md.plots.GREEN,  # which is Adam
    "default": md.plots.PINK,
}
_DOWNLOADS = {"08": "egfp", "09": "internalisation", "14": "ngf", "16": "phenobarbital"}


def output(name: str) -> Path:
    """A path in the repository, or under ``MMDODE_OUTPUT``, which the tests point elsewhere."""
    path = Path(os.environ.get("MMDODE_OUTPUT", HERE.parent), name)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save(figure: Figure, name: str) -> None:
    figure.savefig(output(f"figures/{name}.png"), dpi=120, metadata={"Software": None})


def obstacle(notebook: Path) -> str | None:
    """Why this notebook must be skipped, if its data set is out of reach."""
    try:
        if name := _DOWNLOADS.get(notebook.name[:2]):
            getattr(md.datasets, name)()
    except md.datasets.Unavailable as error:
        return str(error)
    return None


def run(notebook: Path) -> None:
    """Execute a notebook and store its outputs."""
    import nbclient
    import nbformat

    if reason := obstacle(notebook):
        print(f"{notebook.name}: skipped. {reason}")
        return
    began, cells = time.perf_counter(), nbformat.read(notebook, as_version=4)
    nbclient.execute(
        cells, cwd=str(HERE), timeout=900, record_timing=False, store_widget_state=False
    )
    nbformat.write(cells, notebook)
    print(f"{notebook.name}: {time.perf_counter() - began:.0f} s", flush=True)


if __name__ == "__main__":
    for prefix in sys.argv[1:] or [""]:
        for path in sorted(HERE.glob(f"{prefix}*.ipynb")):
            run(path)
