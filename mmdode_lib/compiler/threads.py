"""Share a loop of native work between threads, when it is long enough to pay."""

import math
import os
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import pairwise

import torch

_WAKING = 3.5e-5  # seconds before another thread is at work
_PIECE = 4e-4  # seconds; shorter pieces spend their time passing the GIL
_LONGEST_PIECE = 0.05  # seconds; Python sees an interrupt only between pieces


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="mmdode")


@lru_cache(maxsize=1024)
def _pace(kind: Hashable) -> list[float]:
    """The seconds that one item of this kind took last time."""
    return [math.inf]


def spread(work: Callable[[int, int], bool | None], count: int, kind: Hashable) -> None:
    """Call ``work(first, last)`` on pieces of ``range(count)``, until one returns true.

    The cuts follow from timings of the same `kind` of work, so no result may depend on them.
    ``torch.set_num_threads`` sets the number of threads.
    """
    pace = _pace(kind)
    stopped: list[bool] = []

    def drain() -> None:
        while not stopped and (piece := next(pieces, None)):
            began, stop = time.perf_counter(), True
            try:
                stop = bool(work(*piece))
            finally:
                stopped.extend([True] * stop)
            if not stop and piece[0] == 0:
                pace[0] = (time.perf_counter() - began) / piece[1]

    done, pieces = 0, iter([(0, 1)])
    if pace[0] * count > _LONGEST_PIECE:
        drain()
        done = 1
    if stopped or done == count:
        return
    expected = pace[0] * (count - done)
    if expected < 3 * _WAKING:
        pieces = iter([(done, count)])
        return drain()
    threads = min(torch.get_num_threads(), int(expected / (1.5 * _WAKING)), count - done)
    each = expected / threads
    parts = threads * max(min(int(each / _PIECE), 4), int(each / _LONGEST_PIECE), 1)
    lead = _WAKING / expected  # this thread starts first, so it takes more
    shares = (lead + (1 - lead) * (i + 1) / parts for i in range(parts))
    cuts = sorted({done, *(done + round(share * (count - done)) for share in shares)})
    pieces = iter(list(pairwise(cuts)))
    helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
