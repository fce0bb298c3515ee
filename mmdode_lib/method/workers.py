"""Share starts and replicates between joblib's workers."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import joblib

from .conditions import fitting_conditions
from .progress import Progress


def in_parallel[Result](
    function: Callable[..., Result], tasks: Sequence[tuple], n_jobs: int, progress: Progress
) -> Iterator[Result]:
    """``function(*task, progress)`` for each task in order, on joblib's current backend."""
    if len(tasks) == 1 or progress.callback or joblib.effective_n_jobs(n_jobs) == 1:
        yield from (function(*task, progress) for task in tasks)
        return
    jobs = (partial(_in_worker, function, task) for task in tasks)
    return_as = "generator"
    if not joblib.parallel.get_active_backend()[0].supports_return_generator:
        # This is the multiprocessing backend, which cannot pickle a lambda by itself either.
        jobs, return_as = (joblib.wrap_non_picklable_objects(job, False) for job in jobs), "list"
    calls = (joblib.delayed(job)() for job in jobs)
    for result, steps in joblib.Parallel(n_jobs, return_as=return_as, max_nbytes=None)(calls):
        progress.tick(steps)
        yield result


def _in_worker[Result](function: Callable[..., Result], task: tuple) -> tuple[Result, int]:
    progress = Progress()
    with fitting_conditions():
        return function(*task, progress), progress.count
