"""The problems. Those `HELD_OUT` played no part in choosing the method or its constants."""

from functools import partial

import numpy as np

from . import abrupt, kinds
from .kinds import exponential
from .studies import Study, decimals, digits, drop_out, junk_rows, missing, wrong_values

_FOUR_DIGITS = (digits(4),)
_LONG_DECAY = partial(exponential, times=np.linspace(0.4, 8, 20))
_FAST_GROWTH = partial(exponential, 1, 1.2, (0.3, 0.5), noise=0.2, times=range(1, 9))
_TUMOURS = partial(exponential, 1, 0.1, x0=100, times=range(0, 29, 4))
WIDE_DECAY = Study(partial(exponential, spreads=(1, 2)), 300)


def _noiseless_decay(noise: float) -> Study:
    return Study(partial(exponential, noise=noise, noisy_model=False), 300)


def second_kind(share: float = 0.2) -> Study:
    """A `share` of the individuals have half the rate, and the model does not know."""

    def kind() -> kinds.Kind:
        usual = exponential(spreads=(0.2, 0.2))

        def sample(rng: np.random.Generator, t: np.ndarray) -> np.ndarray:
            return usual.sample(rng, np.where(rng.random((len(t), 1)) < share, t / 2, t))

        return usual._replace(sample=sample)

    return Study(kind, 500)


UNTIDY = {
    "no noise, 3 decimals": Study(kinds.schnakenberg, 1000, changes=(decimals(3),)),
    "no noise, 2 decimals": Study(kinds.schnakenberg, 1000, changes=(decimals(2),)),
    "decay lacks 0.1% noise": _noiseless_decay(0.001),
    "decay lacks 0.3% noise": _noiseless_decay(0.003),
    "decay lacks 1% noise": _noiseless_decay(0.01),
    "decay, 1% zeros": Study(_LONG_DECAY, 300, changes=(wrong_values(0.01, 0),)),
    "decay, 3% zeros": Study(_LONG_DECAY, 300, changes=(wrong_values(0.03, 0),)),
    "decay, 1% tenfold": Study(_LONG_DECAY, 300, changes=(wrong_values(0.01, 10),)),
    "decay, 3% tenfold": Study(_LONG_DECAY, 300, changes=(wrong_values(0.03, 10),)),
    "dephasing": Study(kinds.dephasing, 200),
    "growth over decades": Study(_FAST_GROWTH, 300),
    "decay, wide spreads": WIDE_DECAY,
    "drop-out, 40": Study(_TUMOURS, 40, changes=(drop_out(1500),)),
    "drop-out, 300": Study(_TUMOURS, 300, changes=(drop_out(1500),)),
}

EFFICIENCY = {
    "oral, 100": Study(kinds.oral, 100),
    "oral, 1,000": Study(kinds.oral, 1000),
    "growth, snapshots": Study(partial(kinds.normal_growth, False), 1200, "snapshots"),
    "growth": Study(kinds.normal_growth, 200),
    "growth, three own times": Study(kinds.normal_growth, 200, "three own times"),
    "Ornstein–Uhlenbeck": Study(kinds.ornstein_uhlenbeck, 1000),
}

OTHERS = {
    "logistic, 8": Study(kinds.logistic, 8, changes=(decimals(2),)),
    "logistic lacks noise, 150": Study(partial(kinds.logistic, False), 150, changes=(decimals(3),)),
    "oral, 12 own times": Study(kinds.oral, 12, "own times", (digits(3),)),
    "enzyme, 60, 20% missing": Study(kinds.enzyme, 60, changes=(decimals(1), missing(0.2))),
    "spring, 5,000": Study(kinds.spring, 5000, changes=(decimals(3),)),
    "binding, 30": Study(kinds.binding, 30, changes=(digits(3),)),
}

HELD_OUT = {
    "Gompertz, 10": Study(kinds.gompertz, 10, changes=(decimals(0),)),
    "Gompertz, 80, drop-out": Study(kinds.gompertz, 80, changes=(decimals(0), drop_out(2000))),
    "Gompertz, 5,000 snapshots": Study(kinds.gompertz, 5000, "snapshots", _FOUR_DIGITS),
    "epidemic, 25 own times": Study(kinds.epidemic, 25, "own times", _FOUR_DIGITS),
    "epidemic, 400, 2% tenfold": Study(kinds.epidemic, 400, changes=(wrong_values(0.02, 10),)),
    "predators, 20": Study(kinds.predators, 20, changes=(decimals(2),)),
    "predators, 200, junk rows": Study(kinds.predators, 200, changes=(junk_rows(0.05), digits(3))),
    "Brownian growth, 50": Study(kinds.brownian_growth, 50, changes=(digits(3),)),
    "Brownian growth, 500, 10% missing": Study(kinds.brownian_growth, 500, changes=(missing(0.1),)),
    "enzyme, 1,500 snapshots": Study(kinds.enzyme, 1500, "snapshots", (decimals(0),)),
    "spring, 40 own times": Study(kinds.spring, 40, "own times", (decimals(2),)),
    "binding, 300, 1% zeros": Study(kinds.binding, 300, changes=(wrong_values(0.01, 0), digits(3))),
    "no noise, 100, 3 digits": Study(kinds.schnakenberg, 100, changes=(digits(3),)),
}

ABRUPT = {
    "two classes": Study(abrupt.two_classes, 4000, "snapshots"),
    "a rare class in counts": Study(partial(abrupt.two_classes, 0.05, True), 4000, "snapshots"),
    "a slow minority": Study(abrupt.slow_minority, 500),
    "onset and decay, noise 0.02": Study(partial(abrupt.onset, 0.3, 0.02), 500),
    "onset and decay, noise 0.2": Study(partial(abrupt.onset, 0.3, 0.2), 500),
    "onset, noise 0.02": Study(partial(abrupt.onset, 0, 0.02), 500),
    "onset, noise 0.2": Study(partial(abrupt.onset, 0, 0.2), 500),
    "sparse counts": Study(abrupt.sparse_counts, 300),
    "a gene, by Gillespie": Study(abrupt.gene, 5000, "snapshots"),
}

ABRUPT_HELD_OUT = {
    "parasite counts, 150, 10% missing": Study(abrupt.parasites, 150, changes=(missing(0.1),)),
    "division, 200": Study(abrupt.division, 200, changes=(digits(3),)),
    "colonies, 300": Study(abrupt.colonies, 300),
}
