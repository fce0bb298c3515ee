"""What the engine offers, a `Simulator`, and what it asks for, `Equations`.

A simulator is the thesis's generator y = G(θ, u): it draws the random numbers u for some designs,
turns them into observations, and differentiates those in θ, forwards (jvp) or backwards (vjp).
Here `theta` is always the flat vector of all parameters on their natural scale.
"""

from collections.abc import Callable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

# From (designs, individuals of each, numbers of each) to standard normals of that shape.
Normals = Callable[[int, int, int], np.ndarray]
TIGHTEST = 1e-12  # a tighter rtol only fights rounding
_CHECKING_STEPS = 53  # a prime, so that they end between the usual times of observations


# A dose's RATE, unless it is above 0: all at once; over the route's duration; or that if there is one.
BOLUS, MODELLED, UNSTATED = 0.0, -2.0, -3.0
CLOCK_ORIGIN = "clock_origin"  # a covariate: the time from which the model's own t counts


class Dose(IntEnum):
    """The columns of a table of doses. A reset without a dose has the AMOUNT 0."""

    TIME = 0
    AMOUNT = 1
    CMT = 2  # the route, from 1
    RATE = 3
    PERIOD = 4  # above 0 if the same dose has been given this often, up to a steady state
    RESET = 5  # 1 if the states first return to their initial values, as they do for a PERIOD


PLAIN_DOSE = 0.0, 0.0, 1.0, UNSTATED, 0.0, 0.0  # one of which only time and amount will be told


class CovariateLayout(NamedTuple):
    """A row of what is known of an individual: `covariates`, then `doses` (time, amount) pairs.

    The other fields say which kinds of event the model must be compiled for.
    """

    covariates: tuple[str, ...] = ()
    doses: int | None = None
    changing: tuple[str, ...] = ()  # covariates
    ways: tuple[tuple[int, float], ...] = ()  # each CMT with each RATE, or with 1 for any above 0
    resets: bool = False

    def with_kinds_of(self, doses: np.ndarray) -> CovariateLayout:
        """For a table (doses, `Dose`)."""
        given = doses[doses[:, Dose.AMOUNT] != 0]
        rates = np.where(given[:, Dose.RATE] > 0, 1, given[:, Dose.RATE])
        ways = {*zip(given[:, Dose.CMT].astype(int).tolist(), rates.tolist(), strict=True)}
        return self._replace(ways=tuple(sorted(ways)), resets=bool(doses[:, Dose.RESET].any()))

    def beyond_pairs(self) -> str | None:
        """What the doses have that (time, amount) pairs cannot tell, if anything."""
        if self.resets:
            return "a reset or a steady state"
        if any(rate not in (BOLUS, UNSTATED) for _, rate in self.ways):
            return "an infusion"
        return "more than one CMT" if len({cmt for cmt, _ in self.ways}) > 1 else None

    @property
    def size(self) -> int:
        return len(self.covariates) + 2 * (self.doses or 0)

    def named(self, row: Tensor | np.ndarray) -> dict[str, object]:
        values: dict[str, object] = {name: row[i] for i, name in enumerate(self.covariates)}
        if self.doses is not None:
            pairs = range(len(self.covariates), self.size, 2)
            values["doses"] = [(row[i], row[i + 1]) for i in pairs]
        return values


class Designs(NamedTuple):
    """Conditions under which to simulate. All have the same number of times and of doses."""

    layout: CovariateLayout
    covariates: np.ndarray  # (designs, 1 or individuals, layout.size)
    times: np.ndarray  # (designs, times), ascending
    lengths: np.ndarray | None = None  # (designs,): how many of the times are not padding
    doses: np.ndarray | None = None  # (designs, doses, `Dose` and `layout.changing`), ascending
    changes: np.ndarray | None = None  # (designs, changes, time and `layout.changing`); ∞ pads

    def take(self, index: np.ndarray) -> Designs:
        """Those with these numbers, which may repeat."""
        return Designs(self.layout, *(part if part is None else part[index] for part in self[1:]))  # type: ignore[arg-type]


class Batch(NamedTuple):
    """The random numbers u of n individuals, who come in equal runs, one for each design."""

    inputs: np.ndarray  # (n, 1, draws made once, then covariates and doses)
    times: np.ndarray  # (designs, times), ascending
    pieces: np.ndarray  # (designs, times): how many pieces of white noise lead up to each
    e: np.ndarray  # (n, times, draws of `observe`)
    w: np.ndarray  # (n, pieces, two standard normals for each Wiener process)
    schedule: np.ndarray  # (designs, events, columns): doses and changes, as the driver reads them

    @property
    def per_design(self) -> int:
        return len(self.inputs) // len(self.times)


class Options(NamedTuple):
    """How accurately to solve, and what to do about an individual who cannot be solved."""

    rtol: float = 1e-6
    atol: float | np.ndarray = 0.0
    strict: bool = True  # raise a SolverError, instead of filling that row with NaN
    fewest_steps: int = 1  # from t0 to the last time
    n_jobs: int | None = None  # joblib's workers, for a simulator that we do not solve ourselves

    def tightened(self) -> Options:
        """A thousand times tighter, with steps that end at other times even where nothing moves."""
        rtol = max(float(f"{self.rtol / 1000:.3g}"), min(self.rtol, TIGHTEST))
        steps = max(_CHECKING_STEPS, 8 * self.fewest_steps - 1)
        return self._replace(rtol=rtol, fewest_steps=steps)


class Pullback(Protocol):
    """The way back from some observations y to theta. It may be taken many times."""

    def __call__(self, cotangents: np.ndarray) -> np.ndarray:
        """The gradient in theta of Σ cotangents · y, where both are (n, times, outputs)."""

    def jacobian(self) -> np.ndarray:
        """(n, times · outputs, theta), if the simulator `has_adjoint_jacobian`."""


class Simulator(Protocol):
    """One model under some `Designs`. Observations are (n, times, outputs)."""

    @property
    def outputs(self) -> int: ...

    @property
    def reads_doses(self) -> bool: ...

    @property
    def abrupt(self) -> dict[int, str]:
        """The entries of theta in which observations jump, with the cause. Their `jvp` is 0."""

    @property
    def drawn_once(self) -> int:
        """How many of an individual's normals, the first, make their effects and initial state."""

    def effects(self, theta: np.ndarray, batch: Batch) -> dict[str, np.ndarray]:
        """Each number that `effects` returns, for all individuals."""

    @property
    def adjoint_cost(self) -> int:
        """How many forward sensitivities take as long as one `vjp`."""

    @property
    def has_adjoint_jacobian(self) -> bool: ...

    def near(self, theta: np.ndarray) -> Simulator:
        """This simulator, with any white noise resolved finely enough for `theta`."""

    def draw(self, n: int, normals: Normals) -> Batch:
        """Random numbers for at least `n` individuals of each design."""

    def jvp(
        self, theta: np.ndarray, batch: Batch, directions: np.ndarray, options: Options
    ) -> tuple[np.ndarray, np.ndarray]:
        """Observations, and their changes (n, directions, times, outputs) along rows in theta."""

    def vjp(self, theta: np.ndarray, batch: Batch, options: Options) -> tuple[np.ndarray, Pullback]:
        """Observations, and the way back from them."""

    def signature(self, theta: np.ndarray) -> np.ndarray:
        """A few numbers that change if the model does; NaN where unknown."""

    def classes(self, theta: np.ndarray) -> list[np.ndarray]:
        """For each draw of a class, (classes, numbers, probes) that describe each, its weight first."""


class Table(NamedTuple):
    """The constant `rows` of a ``draw.choice``, one of which stands in for normals from the `first`."""

    first: int
    rows: np.ndarray
    shares: np.ndarray  # the chance of each row or an earlier one


class RandomSource(Protocol):
    """The ``draw`` that a model's functions get. It counts the standard normals that they take."""

    count: int
    choices: list[Table]
    classes: list[tuple[Tensor, Tensor]]  # whether the class is above each but the last; weights


class Equations(Protocol):
    """A model's functions for one individual, in torch arithmetic. Vectors are flat tensors."""

    t0: float

    @property
    def sources(self) -> Sequence[object]:
        """The user's functions and networks, to be watched for changes."""

    @property
    def size(self) -> int:
        """The length of theta."""

    @property
    def weights(self) -> int:
        """How many of those are fitted weights of networks."""

    @property
    def has_jumps_or_noise(self) -> bool: ...

    @property
    def has_routes(self) -> bool: ...

    def on(self, device: torch.device) -> Equations:
        """A copy that is safe to call, with its networks on `device`."""

    def new_draw(
        self, source: Callable[[int], Tensor], varies: Callable[[object], bool]
    ) -> RandomSource:
        """`varies` says whether an argument depends on parameters, covariates or other draws."""

    def parameters(self, theta: Tensor) -> dict[str, object]: ...

    def individual(self, known: Mapping[str, object], draw: RandomSource) -> object:
        """The ``p`` of the functions below: what is `known`, and effects drawn from it."""

    def values(self, p: object) -> dict[str, Tensor]:
        """All the tensors in `p`."""

    def updated(self, p: object, values: Mapping[str, Tensor]) -> object:
        """A copy of `p` with other `values`."""

    def routes(self, p: object, states: int) -> Sequence[tuple[int, Tensor] | None]:
        """For each CMT, the state that it feeds, with its lag, its fraction and any duration."""

    def start(self, p: object, draw: RandomSource) -> Tensor: ...

    def rate(self, t: Tensor, x: Tensor, p: object) -> Tensor: ...

    def noise(self, t: Tensor, x: Tensor, p: object) -> Tensor:
        """A matrix (states, noises), or the vector of its diagonal."""

    def measure(self, t: Tensor, x: Tensor, p: object, draw: RandomSource) -> Tensor: ...

    def events(self, p: object, x: Tensor) -> list[Tensor]:
        """Each jump as its time followed by its change of the state `x`."""
