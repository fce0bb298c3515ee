"""Tell, in microseconds, whether anything that a function can read has changed."""

import dis
import functools
import sys
import types

import numpy as np
import torch

_PLAIN = (bool, int, float, str, bytes, type(None), np.number, range, torch.dtype, torch.device)
_LIBRARIES = frozenset({"torch", "numpy", "scipy", "math", "builtins", "operator", "functools"})
_CODE = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType, np.ufunc)
_DATA = (*_PLAIN, tuple, list, dict, types.SimpleNamespace, np.ndarray, torch.Tensor)
_MOST = 2000


def fingerprint(root: object) -> list[object]:
    """Every global, closure cell, default and attribute in reach of `root`, by value.

    Two equal fingerprints promise the same behaviour. Anything that cannot be inspected makes
    the fingerprint unequal to every other.
    """
    found: list[object] = []
    seen: set[int] = set()
    stack = [root]
    while stack:
        item = stack.pop()
        if isinstance(item, _PLAIN):
            found.append(item)
        elif id(item) in seen:
            found.append(id(item))
        elif len(found) + len(stack) > _MOST:
            return [object()]
        else:
            seen.add(id(item))
            _open(item, found, stack)
    return found


def _open(item: object, found: list[object], stack: list[object]) -> None:
    if isinstance(item, list | tuple | set | frozenset):
        found.append(len(item))
        stack += item
    elif isinstance(item, dict):
        found.append(tuple(item))
        stack += item.values()
    elif isinstance(item, torch.Tensor):
        found += [
            item.shape,
            item.dtype,
            item.requires_grad or item.to_dense().cpu().numpy().tobytes(),
        ]
    elif isinstance(item, np.ndarray) and item.dtype != object:
        found += [item.shape, item.dtype, item.tobytes()]
    elif isinstance(item, _CODE) and (_from_library(item) or _is_our_class(item)):
        found.append(item)
    elif isinstance(item, types.FunctionType):
        found.append(item.__code__)
        names, imported = _names(item.__code__)
        values = [*map(item.__globals__.get, names), *map(sys.modules.get, imported)]
        values += [cell.cell_contents for cell in item.__closure__ or () if cell != _EMPTY]
        values += [*(item.__defaults__ or ()), *(item.__kwdefaults__ or {}).values()]
        values += vars(item).values()
        for value in values:  # of a module, its data and the code that the function names
            if isinstance(value, types.ModuleType) and not _from_library(value):
                stack += [
                    v
                    for k, v in vars(value).items()
                    if k in names or (isinstance(v, _DATA) and not k.startswith("__"))
                ]
            else:
                stack.append(value)
    elif isinstance(item, types.MethodType):
        stack += [item.__func__, item.__self__]
    elif isinstance(item, functools.partial):
        stack += [item.func, item.args, item.keywords]
    elif isinstance(item, type):
        stack += item.__bases__
        stack += [v for k, v in vars(item).items() if k == "__call__" or not k.startswith("__")]
    elif isinstance(item, torch.nn.Module):  # skip its dozen empty tables of hooks
        stack += [type(item), *(v for v in vars(item).values() if not isinstance(v, dict) or v)]
    elif isinstance(item, types.SimpleNamespace) or not _from_library(type(item)):
        found.append(None if hasattr(item, "__dict__") else object())
        stack += [type(item), getattr(item, "__dict__", None)]
    else:
        found.append(object())


_EMPTY = types.CellType()


def _from_library(item: object) -> bool:
    name = item.__name__ if isinstance(item, types.ModuleType) else getattr(item, "__module__", "")
    return isinstance(item, np.ufunc) or (name or "").partition(".")[0] in _LIBRARIES


def _is_our_class(item: object) -> bool:
    """Such as ``md.Route``, which a model's functions may name, and which never changes."""
    return isinstance(item, type) and item.__module__.startswith("mmdode_lib.")


@functools.lru_cache(maxsize=256)
def _names(code: types.CodeType) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The globals and attributes that `code` names, and the modules that it imports."""
    names = code.co_names
    imported = tuple(i.argval for i in dis.get_instructions(code) if i.opname == "IMPORT_NAME")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names, imported = names + _names(inner)[0], imported + _names(inner)[1]
    return tuple(dict.fromkeys(names)), imported
