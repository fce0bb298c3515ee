"""Four public data sets, downloaded on first use, checked and cached.

The environment variable ``MMDODE_DATA`` names a folder in which to look first.
"""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pooch
from flowio import FlowData
from scipy.io import loadmat

from .dataset import Data

_GITHUB = "https://raw.githubusercontent.com/"
_EGFP = _GITHUB + "henhagg/semple_mem/6206749b9a4e9757fa56ecf16317f06cb6d128ce/models/mrna_data/"
_FLOW = _GITHUB + "ap-browning/internalisation/caefb4066d9065eb3abc4c4378883a5e64cc9ee4/Data/FCS/"
_NGF = (
    _GITHUB
    + "ICB-DCM/ODEMM/299a80de7c7da77fcc79704c7a3eaaffcaba9629/examples/subpopulation_differences/data/"
)
_PHENO = (
    _GITHUB
    + "pharmpy/pharmpy/435dd66ecfc0532db4b8f5de2cea0afb1ecb4d84/src/pharmpy/internals/example_models/"
)
_CY5, _BDP = "642nm (676_29) LinH", "488nm (520_40) LinH"
_SHA256 = dict(
    line.split()[::-1]
    for line in Path(__file__).with_name("datasets.sha256").read_text().splitlines()
)


class Unavailable(OSError):
    """A data set is neither on this machine nor within reach."""


def _fetch(name: str, address: str) -> Path:
    folder = os.environ.get("MMDODE_DATA")
    if folder and (local := Path(folder, name)).is_file():
        if pooch.file_hash(str(local)) != _SHA256[name]:
            raise ValueError(f"{local} is not the published file: its SHA-256 differs.")
        return local
    try:
        return Path(pooch.retrieve(address + name, _SHA256[name], name, pooch.os_cache("mmdode")))
    except (OSError, ValueError) as error:  # the second if what came is another file
        raise Unavailable(
            f"{name} could not be downloaded from {address} ({type(error).__name__}). Put it in a "
            "folder, and name that folder in the environment variable MMDODE_DATA."
        ) from error


def egfp() -> Data:
    """The fluorescence of 1,079 cells at 180 times, in hours, after transfection with eGFP mRNA.

    Fröhlich, Reiser, Fink, Woschée, Ligon, Theis, Rädler and Hasenauer (2018), npj Systems Biology
    and Applications 4:42. Data: doi:10.5281/zenodo.1228899, CC BY-SA 4.0.
    """
    cells = Data.wide(_fetch("20160427_mean_eGFP.xlsx", _EGFP), "columns")
    y = cells.values.reshape(len(cells), -1)
    return Data.trajectories(y, cells.time[: y.shape[1]] / 3600, outputs=["eGFP"])


def ngf() -> Data:
    """Phosphorylated Erk in 40,140 sensory neurons after nerve growth factor, against minutes.

    The covariate `ngf` is the dose, in ng/ml. `dose_response` is 0 for a time course and 1 for a
    second experiment, which has a scale of its own. Loos, Moeller, Fröhlich, Hucho and Hasenauer
    (2018), Cell Systems 6:593. Data: BSD 3-clause licence.
    """
    file = loadmat(_fetch("data_PDL.mat", _NGF), squeeze_me=True, struct_as_record=False)
    snapshots = []
    for number, experiment in enumerate(file["D"][:2]):
        times, doses = np.broadcast_arrays(experiment.t, experiment.u)
        for time, dose, cells in zip(times, doses, experiment.y, strict=True):
            snapshots.append(
                (time, cells[~np.isnan(cells)], {"ngf": dose, "dose_response": number})
            )
    return Data.snapshots(snapshots, outputs=["pErk"])


def phenobarbital() -> Data:
    """155 concentrations, in mg/L, in 59 newborn infants who got 589 doses, in mg, against hours.

    The covariates are `WGT`, the weight in kg, and `APGR`, the Apgar score. Grasela and Donn (1985);
    the file is that of Pharmpy, under the LGPL 3.
    """
    return Data.nonmem(_fetch("pheno.dta", _PHENO), ["WGT", "APGR"])


class Internalisation(NamedTuple):
    data: Data  # Cy5 and BDP at 37 °C against minutes, with the covariate `quenched`
    autofluorescence: np.ndarray  # (cells, 2), from the unlabelled sample
    quenching: float  # the share of Cy5 on the surface that quenching hides


def internalisation(cells: int | None = 2000, seed: int = 0) -> Internalisation:
    """Antibody uptake by flow cytometry: at most `cells` from each of 14 conditions.

    Browning et al., "Identifying cell-to-cell variability in internalisation using flow
    cytometry", bioRxiv 10.1101/2021.11.24.469957. Data: MIT licence.
    """
    rng, snapshots, cold = np.random.default_rng(seed), [], {}
    for name in _SHA256:
        if name.endswith(".fcs"):
            _, temperature, quench, _, time, _ = name.split("_")
            rows = _channels(_fetch(name, _FLOW))
            if temperature == "4degree":
                cold[quench, time] = rows
            else:
                chosen = rng.permutation(rows)[:cells]
                snapshots.append(
                    (int(time.removesuffix("min")), chosen, {"quenched": quench == "Q"})
                )
    background = cold["U", "0min"]
    hidden, whole = (cold[q, "120min"][:, 0].mean() - background[:, 0].mean() for q in "QU")
    data = Data.snapshots(snapshots, outputs=["Cy5", "BDP"])
    return Internalisation(data, background, float(1 - hidden / whole))


def _channels(path: Path) -> np.ndarray:
    """Cy5 and BDP over their gains, for positive cells, without the outer 0.1% of either."""
    flow = FlowData(path)
    events, names = flow.as_array(preprocess=False).astype(float), flow.pnn_labels
    gains = [flow.channels[names.index(name) + 1]["png"] for name in (_CY5, _BDP)]
    rows = events[:, [names.index("FJComp-" + _CY5), names.index(_BDP)]] / gains
    rows = rows[(rows > 0).all(1)]
    low, high = np.quantile(rows, [0.001, 0.999], axis=0)
    return rows[((low < rows) & (rows < high)).all(1)]
