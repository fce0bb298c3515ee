import matplotlib
import numpy as np
import pytest
import torch

import mmdode_lib as md
from benchmarks.problems import schnakenberg

matplotlib.use("agg")


@pytest.fixture(params=["forward", "adjoint"])
def gradient(request):
    return request.param


@pytest.fixture(params=["compiled", pytest.param("PyTorch", marks=pytest.mark.slow)])
def build(request):
    """`md.Model`, on each route. A term of zero that cannot be compiled forces the second."""

    def model(rhs, initial, params, **more):
        def uncompilable(t, x, p):
            rate = rhs(t, x, p)
            rate = torch.stack(rate) if isinstance(rate, tuple) else rate
            return rate + 0 * torch.special.i0(x.tanh())

        built = md.Model(
            rhs if request.param == "compiled" else uncompilable, initial, params, **more
        )
        built.expected_route = request.param
        return built

    return model


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write


@pytest.fixture(scope="session")
def experiment():
    return schnakenberg()


@pytest.fixture(scope="session")
def fitted(experiment):
    return md.fit(experiment.model, experiment.data(0, 300), start=experiment.start(0))


@pytest.fixture(scope="session")
def decay():
    model = md.Model(
        lambda t, x, p: -p.k * x,
        lambda p, draw: draw.lognormal(p.x0, 0.2),
        {"k": md.Positive(1.0), "x0": md.Positive(1.0)},
        observe=lambda t, x, p, draw: draw.normal(x, 0.05),
    )
    times = np.array([0.5, 1.0, 2.0, 3.0])
    y = model.simulate(times, 300, params={"k": 0.5, "x0": 2.0}, seed=1).numpy()
    return model, y, times
