"""Share the items of a native loop between threads, even when it lasts only microseconds.

A sleeping thread takes about as long to wake as a small solve takes to run. So helpers stay in
native code for a moment after each loop, watching a `queue`, a few shared integers, for the next one. Numba's
own ``prange`` would do, but its OpenMP layer aborts after a fork and its other built-in layer
aborts when two threads call it.
"""

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Hashable
from functools import cache, lru_cache

import joblib
import numpy as np
import torch

from .native import atomic, call, entry_point, inline, jit, keep

_LEFT, _END, _STATUS, _INSIDE, _ENTRY, _ARGUMENTS, _YIELD = 0, 8, 9, 16, 10, 11, 24  # by cache line
_NO_MEMORY = 2**62
_PATIENCE = 2000  # looks at an empty queue, about half a millisecond, before a helper sleeps
_PAUSE = 500  # reads of memory that take about as long as a yield
_WORTH_A_THREAD = 5e-6  # seconds
_LONGEST_PIECE = 0.1  # seconds; Python sees an interrupt only between pieces


@jit
def take(queue: np.ndarray) -> int:
    """The next item for this thread, or -1 when none is left."""
    left = atomic("add", queue, _LEFT, -1)
    return queue[_END] - left if left > 0 else -1


@jit
def stop(queue: np.ndarray, status: int) -> None:
    """Hand out no more items. `parallel_for` returns the largest `status`."""
    atomic("max", queue, _STATUS, status)
    atomic("xchg", queue, _LEFT, 0)


@jit
def _work(queue: np.ndarray) -> None:
    if call(queue[_ENTRY], (queue[_ARGUMENTS],)):  # an exception, which only allocation can raise
        stop(queue, _NO_MEMORY)


@jit
def _give_way(queue: np.ndarray) -> None:
    if queue[_YIELD]:
        call(queue[_YIELD], ())
    else:
        for _ in range(_PAUSE):
            atomic("load", queue, _YIELD, 0)


@inline
def lead(
    loop: Callable[..., None], queue: np.ndarray, first: int, last: int, arguments: tuple
) -> int:
    """Run ``loop(queue, *arguments)`` here and in every helper that is awake, and wait for them."""
    queue[_ENTRY], queue[_ARGUMENTS] = entry_point(loop, (queue, *arguments))
    queue[_END], queue[_STATUS] = last, 0
    atomic("xchg", queue, _LEFT, last - first)
    _work(queue)
    while atomic("load", queue, _INSIDE, 0):
        _give_way(queue)
    keep(arguments)
    return queue[_STATUS]


@jit
def _help(queue: np.ndarray, patience: int) -> None:
    idle = 0
    while idle < patience:
        if atomic("load", queue, _LEFT, 0) > 0:
            atomic("add", queue, _INSIDE, 1)
            if atomic("load", queue, _LEFT, 0) > 0:  # now the leader cannot leave before this does
                _work(queue)
            atomic("add", queue, _INSIDE, -1)
            idle = 0
        idle += 1
        _give_way(queue)


def _yield_address() -> int:
    """The system's call that lets another thread run, or 0 on macOS, where it can take 10 ms."""
    if sys.platform == "darwin":
        return 0
    posix = os.name == "posix"
    function = ctypes.CDLL(None).sched_yield if posix else ctypes.cdll.kernel32.SwitchToThread
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _ThreadPool:
    """The helpers of one process, which serve one leader at a time."""

    def __init__(self) -> None:
        self.queue, self.leader = np.zeros(32, np.int64), threading.Lock()
        self.queue[_YIELD] = _yield_address()
        # Unlike PyTorch, joblib knows a container's quota, which idle helpers would use up.
        self.most_threads = joblib.cpu_count()
        self._asleep: list[threading.Lock] = []
        self._started = 0

    def wake(self, helpers: int) -> None:
        while self._started - len(self._asleep) < helpers:
            if self._asleep:
                self._asleep.pop().release()
                continue
            try:
                threading.Thread(target=self._serve, name="mmdode", daemon=True).start()
            except RuntimeError:  # the system allows no more threads
                self.most_threads = 1 + self._started
                return
            self._started += 1

    def _serve(self) -> None:
        wake_up = threading.Lock()
        while wake_up.acquire():
            _help(self.queue, _PATIENCE)
            self._asleep.append(wake_up)


@cache
def _thread_pool(process: int) -> _ThreadPool:
    """Threads do not survive a fork."""
    pool = _ThreadPool()
    _help(pool.queue, 0)  # compiled here, so that no helper is compiling when Python exits
    return pool


@lru_cache(maxsize=1024)
def _pace(kind: Hashable) -> list[float]:
    """The seconds that one item of this kind took last time."""
    return [math.inf]


def parallel_for(leader: Callable[..., int], count: int, kind: Hashable, *arguments: object) -> int:
    """Call ``leader(queue, first, last, *arguments)`` on pieces of ``range(count)``, until one stops.

    Which thread takes an item is a matter of timing, so no result may depend on it.
    ``torch.set_num_threads`` sets the number of threads, up to the cores that may be used.
    """
    pool, pace = _thread_pool(os.getpid()), _pace(kind)
    threads = min(torch.get_num_threads(), pool.most_threads)
    done = status = 0
    while done < count and not status:
        # Other parameters may be far slower than the last, so the first piece is small anyway.
        each = min(1 + int(_LONGEST_PIECE / (threads * pace[0])), 16 + 8 * done)
        size = min(count - done, threads * each)
        helpers = int(min(threads, size, size * pace[0] / _WORTH_A_THREAD)) - 1
        began = time.perf_counter()
        if helpers > 0 and not pool.leader.locked():
            with pool.leader:
                pool.wake(helpers)
                status = leader(pool.queue, done, done + size, *arguments)
        else:
            status = leader(np.zeros(32, np.int64), done, done + size, *arguments)
        if not status:
            pace[0] = (time.perf_counter() - began) / size + 1e-9
        done += size
    if status == _NO_MEMORY:
        raise MemoryError("There is not enough memory for the solver's working arrays.")
    return status
