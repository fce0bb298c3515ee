"""Share a loop of native work between threads, when it is long enough to pay."""

import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import torch

_WORTH_A_THREAD = 3e-4  # seconds; waking one takes about a fifth of this
_LONGEST_PIECE = 0.05  # seconds; Python sees an interrupt only between pieces


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool per process, because threads do not survive a fork."""
    return ThreadPoolExecutor(thread_name_prefix="mmdode")


def spread(work: Callable[[int, int], bool | None], count: int) -> None:
    """Call ``work(first, last)`` on pieces of ``range(count)``, until one returns true.

    The first item is timed to plan the rest, so no result may depend on where the cuts fall.
    ``torch.set_num_threads`` sets the number of threads.
    """
    began = time.perf_counter()
    if work(0, 1) or count == 1:
        return
    expected = (time.perf_counter() - began) * (count - 1)
    if expected < _WORTH_A_THREAD:
        work(1, count)
        return
    threads = torch.get_num_threads()
    pieces = max(min(4 * threads, expected / _WORTH_A_THREAD * 2), expected / _LONGEST_PIECE)
    size = -(-(count - 1) // int(pieces))
    starts = list(range(1, count, size))[::-1]

    def drain() -> None:
        try:
            while starts:
                first = starts.pop()
                if work(first, min(first + size, count)):
                    break
        except IndexError:  # another thread took the last piece
            pass
        finally:
            starts.clear()

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(threads - 1)]
    drain()
    for helper in helpers:
        if not helper.cancel():
            helper.result()
