"""Run a user's functions in float64 on one device, and leave PyTorch's global settings alone."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
# Forward-mode derivatives and ``functional_call`` keep state that all threads share.
_lock = threading.RLock()
_CONVERSIONS = frozenset({"float", "to", "type", "type_as"})


def float64_device(device: torch.device) -> torch.device:
    """Where to compute for a tensor on `device`. Apple's GPUs have no float64."""
    return CPU if device.type == "mps" else device


@contextmanager
def running_user_code(device: torch.device) -> Iterator[None]:
    """Tensors that this thread creates, such as ``torch.zeros(2)``, are float64 and on `device`."""
    with _lock, ExitStack() as modes:
        gradients = torch.is_grad_enabled()
        modes.enter_context(torch.inference_mode(False))
        modes.enter_context(torch.set_grad_enabled(gradients))
        if device != torch.get_default_device():  # each mode slows down every operation
            modes.enter_context(device)
        modes.enter_context(_InFloat64())
        yield


class _InFloat64(TorchFunctionMode):
    """Repeats in float64 any call that made float32 only because that is torch's default.

    ``torch.set_default_dtype`` would do the same, but for every thread of the process.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.dtype != torch.float32:
            return result
        name = getattr(func, "__name__", "")
        given = [item for arg in (*args, *kwargs.values()) for item in _items(arg)]
        arrays = [arg for arg in given if isinstance(arg, torch.Tensor | np.ndarray)]
        if name in _CONVERSIONS or any(a.dtype in (torch.float32, np.float32) for a in arrays):
            return result
        if not arrays or name in ("tensor", "as_tensor", "linspace", "full"):
            return func(*args, **kwargs | {"dtype": torch.float64})
        if name == "where":  # neither branch is a tensor of floats
            condition = given.pop(0 if func is torch.where else 1)
            return torch.where(condition, *(torch.as_tensor(b, dtype=torch.float64) for b in given))
        return func(*(a.double() if isinstance(a, torch.Tensor) else a for a in args), **kwargs)


def _items(argument: Any) -> Any:
    return argument if isinstance(argument, list | tuple) else [argument]


def _after_fork() -> None:
    """A child has none of its parent's threads, and PyTorch's pool would wait for them for ever."""
    global _lock
    _lock = threading.RLock()
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
