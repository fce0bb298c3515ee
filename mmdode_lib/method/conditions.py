"""The state of the process during a fit."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property

import numpy as np
from threadpoolctl import ThreadpoolController


class _OneBlasThread:
    """A limit on the whole process, which the last of several overlapping fits lifts."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, ExitStack()

    @cached_property
    def _pools(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._holders:
                self._limit.enter_context(self._pools.limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_ONE_BLAS_THREAD = _OneBlasThread()


@contextmanager
def fitting_conditions() -> Iterator[None]:
    """One BLAS thread, and no warnings from the overflows of a step that is then rejected.

    An idle BLAS pool spins against our own threads, and its size changes the last digits.
    """
    with _ONE_BLAS_THREAD, np.errstate(all="ignore"):
        yield
