"""Run studies from the command line, each over seeds 0, 1, 2 …"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import joblib


def each(function: Callable[..., Any], count: int, *arguments: Any) -> list[Any]:
    return joblib.Parallel()(joblib.delayed(function)(seed, *arguments) for seed in range(count))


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
