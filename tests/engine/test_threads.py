"""Results do not depend on who does the work."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import mmdode_lib as md

MODEL = md.models.schnakenberg()


def step(n=203):
    rate = torch.tensor(1.5, dtype=torch.float64, requires_grad=True)
    y = MODEL.simulate([0.5, 1.0], n, params={"theta1": rate}, seed=0, gradient="adjoint")
    loss = md.mmd2(y, np.linspace(0, 3, 800).reshape(200, 4), md.Gaussian(1.0))
    return loss.item(), torch.autograd.grad(loss, rate)[0].item()


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.slow
def test_any_number_of_threads_gives_the_same_bits(threads):
    threads(1)
    alone = step()
    for count in 2, 7:
        threads(count)
        assert {step() for _ in range(200)} == {alone}


def test_callers_in_several_threads_do_not_mix():
    sizes = [40, 203, 777] * 60
    expected = {n: step(n) for n in set(sizes)}
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(step, sizes)) == [expected[n] for n in sizes]


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_hires_its_own_helpers():
    expected = step()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(step).get(60) == expected
