"""The library beside other threads, processes, devices, consoles and damaged caches."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
import torch
from pytest import approx
from threadpoolctl import threadpool_info, threadpool_limits

import mmdode_lib as md
from mmdode_lib.engine import threads

pytestmark = pytest.mark.slow

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def run_python(program, *flags, folder=None, **variables):
    command = [sys.executable, "-B", *flags, "-c", program]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


CACHED = """
import sys
if "{limit}":
    import resource, signal
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
import loop
print(loop.answer(1.0))
"""


def run_loop(folder, version, limit=""):
    source = (
        f"from mmdode_lib.engine.native import jit\n@jit\ndef answer(x):\n    return x + {version}"
    )
    if not (folder / "loop.py").exists() or (folder / "loop.py").read_text() != source:
        (folder / "loop.py").write_text(source)
    return run_python(
        CACHED.format(limit=limit), folder=folder, NUMBA_CACHE_DIR=str(folder / "cache")
    )


@pytest.mark.skipif(os.name != "posix", reason="needs a limit on the size of files")
def test_an_upgrade_whose_code_could_not_be_cached_is_used_next_time_too(tmp_path):
    assert run_loop(tmp_path, 1) == "2.0"
    (code,), (index,) = (list(tmp_path.rglob(pattern)) for pattern in ("*.nbc", "*.nbi"))
    old = code.read_bytes(), index.read_bytes()
    assert run_loop(tmp_path, 20, limit="yes") == "21.0"
    assert code.read_bytes() == old[0] and index.read_bytes() != old[1]
    assert run_loop(tmp_path, 20) == "21.0"


def test_an_index_that_cannot_be_read_or_replaced_is_passed_over(tmp_path):
    assert run_loop(tmp_path, 1) == "2.0"
    (index,) = tmp_path.rglob("*.nbi")
    index.unlink()
    index.mkdir()  # this stops even the superuser
    assert run_loop(tmp_path, 1) == "2.0"


def test_a_pulse_is_found_when_the_model_is_traced_off_the_cpu(monkeypatch):
    def rhs(t, x, p):
        return torch.stack([torch.exp(-(((t - 5.13) / 0.002) ** 2)) / (0.002 * np.pi**0.5)])

    model = md.Model(rhs, lambda p, draw: 1.0, {})
    monkeypatch.setattr(torch.Tensor, "is_cpu", property(lambda self: False))
    assert "it runs on" in model.route()
    assert model.simulate([10.0], 1).item() == approx(2, rel=1e-4)


def test_apples_gpu_has_no_float64_so_its_tensors_are_solved_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "device", property(lambda self: torch.device("mps")))
    assert md.models.schnakenberg().device({"theta1": torch.ones(())}) == torch.device("cpu")


def network_model(build):
    net = md.models.neural_ode(2).space.networks["net"]
    return build(lambda t, x, p: p.net(x), lambda p, draw: draw.normal(size=2), {"net": net}), net


def test_threads_may_share_a_model_with_a_network(build):
    def gradient(model, net):
        y = model.simulate([0.2], 4, seed=0)
        return torch.autograd.grad(y.sum(), net[0].weight)[0].tolist()

    expected, interval = gradient(*network_model(build)), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        for _ in range(3):
            model, net = network_model(build)
            with ThreadPoolExecutor(4) as pool:
                assert list(pool.map(gradient, [model] * 8, [net] * 8)) == [expected] * 8
    finally:
        sys.setswitchinterval(interval)


def test_overlapping_fits_give_blas_its_threads_back(decay):
    """The first to begin is the first to end, which nested limits would get wrong."""
    model, y, times = decay
    first_began, second_began, first_ended = (threading.Event() for _ in range(3))

    def fit(announce, wait_for):
        def callback(params):
            announce.set()
            assert wait_for.wait(60)

        md.fit(
            model, md.Data.trajectories(y, times), method=md.Adam(0.01, 2, 10), callback=callback
        )

    def blas_threads():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    with threadpool_limits(2, "blas"), ThreadPoolExecutor(2) as pool:
        before, first = blas_threads(), pool.submit(fit, first_began, second_began)
        assert first_began.wait(60)
        second = pool.submit(fit, second_began, first_ended)
        first.result()
        first_ended.set()
        second.result()
        assert blas_threads() == before


def test_a_model_works_in_float64_while_other_threads_keep_their_default(build):
    seen = set()

    def rhs(t, x, p):
        with ThreadPoolExecutor(1) as other:
            seen.add(other.submit(lambda: torch.zeros(1).dtype).result())
        made = [
            torch.tensor(0.1), torch.as_tensor([0.1])[0], torch.full((), 0.1), 0.1 * torch.ones(()),
            torch.arange(2)[1] / 10, torch.linspace(0, 1, 11)[1], torch.arange(0, 1, 0.1)[1],
            torch.where(torch.tensor(True), 0.1, 0.0), (p.k > 0) * 0.1, (p.k > 0).where(p.k < 0, 0.1),
        ]  # fmt: skip
        return torch.eye(10) @ torch.stack(made) + 0 * x

    y = build(rhs, lambda p, draw: torch.zeros(10), {"k": 1.0}).simulate([1.0], 1)
    assert y.ravel().tolist() == approx([0.1] * 10, rel=1e-12) and seen == {torch.float32}


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "threading"])
def test_joblibs_other_backends_give_the_same_fit(decay, backend):
    model, y, times = decay
    data = md.Data.trajectories(y, times)
    with joblib.parallel_config(backend):
        shared = md.fit(model, data, starts=4, n_jobs=2)
    assert shared.params == md.fit(model, data, starts=4).params


def test_another_default_device_changes_nothing():
    program = """
import numpy as np, torch, mmdode_lib as md
{}
rows = np.random.default_rng(0).normal(2, 0.5, (60, 2))
for extra in (lambda x: 0, lambda x: 0 * torch.special.i0(x)):
    rhs = lambda t, x, p: -p.k * x * torch.ones(1) + extra(x)
    model = md.Model(rhs, lambda p, draw: draw.normal(3, 0.7), dict(k=md.Positive(1.0)))
    fit = md.fit(model, md.Data.trajectories(rows, [0.3, 0.4]), method=md.NaturalSGD(0.5, 3, 16))
    print(fit.params, fit.reason, fit.simulate([2, 1], 1, seed=0).tolist())
print(md.two_sample_test(rows[:30], rows[30:]), md.mmd2(rows, rows + 1, md.Energy()).item())
print(md.models.neural_ode(2).simulate([1.0], 2, seed=0).tolist())
"""
    assert run_python(program.format("torch.set_default_device('meta')")) == run_python(
        program.format("")
    )


def test_a_fit_by_the_adjoint_runs_under_inference_mode(build, decay):
    _, y, times = decay
    found = []
    for mode in torch.inference_mode, torch.enable_grad:
        with mode():
            model = build(lambda t, x, p: -p.k * x, lambda p, draw: 2.0, {"k": md.Positive(1.0)})
            data, method = md.Data.trajectories(y, times), md.Adam(0.1, 3, 8)
            found.append(md.fit(model, data, method=method, gradient="adjoint").params)
    assert found[0] == found[1] and found[0]["k"] < 0.8


def test_a_failure_is_still_named_when_python_drops_assertions():
    program = """
import torch, mmdode_lib as md
for extra in (lambda x: 0, lambda x: 0 * torch.special.i0(x)):
    try:
        md.Model(lambda t, x, p: x * x + extra(x), lambda p, draw: 1.0, {}).simulate([2.0], 1)
    except md.SolverError as error:
        print("blows up" in str(error))
"""
    assert run_python(program, "-O").split() == ["True", "True"]


@pytest.fixture
def new_helpers():
    """The next loop sets up its threads afresh, and so does the first after the test."""
    model = md.models.schnakenberg()
    expected = model.simulate([1.0], 5000, seed=0)
    threads._thread_pool.cache_clear()
    yield lambda: all(torch.equal(model.simulate([1.0], 5000, seed=0), expected) for _ in range(5))
    threads._thread_pool.cache_clear()


def test_the_work_is_done_where_no_thread_can_start(new_helpers, monkeypatch):
    def start(self):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", start)
    assert new_helpers()


def test_helpers_wait_without_the_systems_yield_on_a_mac(new_helpers, monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert threads._yield_address() == 0
    monkeypatch.undo()
    monkeypatch.setattr(threads, "_yield_address", lambda: 0)
    assert new_helpers()


def test_no_helper_runs_beyond_a_containers_quota(new_helpers, monkeypatch):
    monkeypatch.setattr(joblib, "cpu_count", lambda: 1)
    before = set(threading.enumerate())
    assert new_helpers() and set(threading.enumerate()) <= before


def permutation_test():
    rows = np.random.default_rng(0).normal(size=(1200, 5))
    return md.two_sample_test(rows[:600], rows[600:], permutations=99).pvalue


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_use_pytorch_after_its_parent():
    expected = permutation_test()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(permutation_test).get(60) == expected


@pytest.mark.parametrize("encoding", ["cp932", "cp1251", "ascii"])
def test_a_summary_prints_on_any_console(fitted, encoding):
    data = md.Data.snapshots({1: np.linspace(0, 3, 50)})
    network = md.fit(md.models.neural_ode(2), data, method=md.Adam(0.1, 2, 10))
    stream = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    print(fitted.summary(), network.summary(), network.reason, file=stream)
    assert stream.buffer.getvalue().count(b"MMD^2") == 2
