"""Run studies over seeds 0, 1, 2 …, time calls, and print what they find."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import joblib


def each(function: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
    return joblib.Parallel()(joblib.delayed(function)(seed, *arguments) for seed in range(count))


def seconds(function: Callable[[], Any], budget: float = 0.4) -> float:
    """After one call to warm up, the median of at least three more, or of one if they are long.

    A first call of over 20 seconds is taken as it is.
    """
    began = time.perf_counter()
    function()
    if (first := time.perf_counter() - began) > 20:
        return first
    times: list[float] = []
    while sum(times) < budget or (len(times) < 3 and sum(times) < 2):
        began = time.perf_counter()
        function()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def row(*cells: Any, header: bool = False) -> None:
    """One row of a Markdown table."""
    shown = [f"{float(f'{c:.3g}'):,g}" if isinstance(c, float) else str(c) for c in cells]
    print(f"| {' | '.join(shown)} |" + ("\n|" + " --- |" * len(cells)) * header, flush=True)


def _shown(value: Any) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{key}: {_shown(item)}" for key, item in value.items())
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def main(*studies: Callable[[], dict[str, Any]], n_jobs: int = -1) -> None:
    known = {study.__name__: study for study in studies}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(known)}; by default, all")
    for name in parser.parse_args().names or known:
        began = time.perf_counter()
        with joblib.parallel_config(n_jobs=n_jobs):
            found = known[name]()
        print(f"{name} ({time.perf_counter() - began:.0f} s)")
        for key, value in found.items():
            print(f"    {key}: {_shown(value)}", flush=True)
