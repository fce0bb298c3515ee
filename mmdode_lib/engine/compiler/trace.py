"""Record what a PyTorch function computes as a scalar graph.

This is the one module that uses PyTorch's private interfaces.

The function runs on real tensors. Beside each storage lies a shadow that holds the index of a
node for each number, and a tensor reads it through its own strides. Views and assignments to
slices therefore need no rules.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from ..torch_state import running_user_code
from . import lowering
from .graph import Graph, Node

MAX_NODES = 40_000
_SMALL = 256  # operations that are still recorded once a model cannot be compiled
_BRANCH = (
    "a Python `if`, `and`, `or`, `max` or `min` tests a state, time or parameter, and only one "
    "branch would be followed. Use torch.where, torch.maximum, torch.minimum or torch.clamp."
)
_NUMBER = (
    "a tensor is turned into a Python or NumPy number, which loses its derivative. Use the torch "
    "function instead: torch.exp for math.exp or np.exp, torch.stack for torch.tensor or np.array, "
    "torch.where(c > 0, a, b) for an `if` or an index."
)


class Tracer(TorchDispatchMode):
    """Builds `graph` while ``recording``. `obstacle` says why it cannot be compiled, if so."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self.obstacle: str | None = None
        self.assigns = False  # whether any tensor is changed in place
        self._rules = lowering.rules(self.graph)
        self._shadows: dict[int, tuple[torch.Tensor, np.ndarray]] = {}
        self._counts: dict[str, int] = {}

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first traced operation spends seconds importing torch._dynamo

    @contextmanager
    def recording(self, device: torch.device) -> Iterator[None]:
        with running_user_code(device), torch.no_grad(), _Guard(self), self:
            yield

    def input(self, name: str, like: torch.Tensor) -> torch.Tensor:
        """A copy of `like` whose numbers are the next leaves called `name`."""
        with _disable_current_modes():
            tensor = like.detach().clone()
        first = self._counts.get(name, 0)
        self._counts[name] = first + tensor.numel()
        self._write(tensor, [self.graph.leaf(name, first + i) for i in range(tensor.numel())])
        return tensor

    def nodes(self, tensor: torch.Tensor) -> list[Node]:
        return [self.graph.nodes[i] for i in self._indices(tensor).flat]

    def follows(self, value: object) -> bool:
        """Whether `value` is a tensor that depends on an input."""
        return (
            isinstance(value, torch.Tensor)
            and value.untyped_storage()._cdata in self._shadows
            and any(node.op != "const" for node in self.nodes(value))
        )

    def reaches(self, value: object) -> bool:
        """Whether an input reaches any tensor in `value`, which may be nested in lists."""
        return any(map(self.follows, tree_leaves(value)))

    def _shadow(self, tensor: torch.Tensor, fresh: bool = False) -> np.ndarray:
        storage = tensor.untyped_storage()
        if storage._cdata not in self._shadows:
            size = storage.nbytes() // tensor.element_size()
            indices = np.zeros(size, np.int64)
            if not fresh:
                with _disable_current_modes():
                    whole = tensor.detach().as_strided((size,), (1,), 0)
                    indices[:] = [self.graph.const(v).index for v in whole.tolist()]
            self._shadows[storage._cdata] = (tensor, indices)
        indices = self._shadows[storage._cdata][1][tensor.storage_offset() :]
        strides = [8 * stride for stride in tensor.stride()]
        return np.lib.stride_tricks.as_strided(indices, tensor.shape, strides)

    def _indices(self, tensor: torch.Tensor) -> np.ndarray:
        if tensor.untyped_storage()._cdata in self._shadows:
            return self._shadow(tensor)
        _refuse_hidden_parameter(tensor)
        with _disable_current_modes():
            values = tensor.reshape(-1).tolist()
        return np.array([self.graph.const(v).index for v in values], int).reshape(tensor.shape)

    def _write(self, tensor: torch.Tensor, nodes: Any, fresh: bool = True) -> None:
        indices = [node.index for node in np.ravel(nodes)]
        self._shadow(tensor, fresh)[...] = np.reshape(indices, tensor.shape)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        tensors = [a for a in tree_leaves((args, kwargs)) if isinstance(a, torch.Tensor)]
        for tensor in tensors:
            _refuse_hidden_parameter(tensor)
        if torch.Tag.nondeterministic_seeded in func.tags:
            raise ValueError(f"torch's {name} is random. Take random numbers from `draw`.")
        shadowed = any(t.untyped_storage()._cdata in self._shadows for t in tensors)
        reshapes = func.is_view or torch.Tag.inplace_view in func.tags
        if not shadowed or reshapes or name in lowering.CREATORS:
            return func(*args, **kwargs)
        if name in ("_local_scalar_dense", "is_nonzero", "equal"):
            if self.reaches(tensors):
                raise ValueError(_BRANCH if args[0].dtype == torch.bool else _NUMBER)
            return func(*args, **kwargs)

        in_place, name = name.endswith("_"), name.removesuffix("_")
        known = name in self._rules or name in lowering.MOVES
        if not known and func in decomposition_table:
            with self:
                result = decomposition_table[func](*args, **kwargs)
            if result is not NotImplemented:
                return result
        if in_place:
            self.assigns = True
            self._shadow(args[0])
        result = func(*args, **kwargs)
        self._record(func, name, args, kwargs, tensors, result)
        return result

    def _record(
        self,
        func: Any,
        name: str,
        args: Any,
        kwargs: Any,
        tensors: Sequence[torch.Tensor],
        result: Any,
    ) -> None:
        """After an obstacle the graph still grows, so that the model can be checked."""
        try:
            return self._write(result, self._lower(func, name, args, kwargs, result))
        except NotImplementedError as error:
            self.obstacle = self.obstacle or str(error) or f"torch's {name} has no compiled form"
        used = np.unique(np.concatenate([self._indices(t).ravel() for t in tensors]))
        sources = [self.graph.nodes[i] for i in used]
        for out in tree_leaves(result):
            if isinstance(out, torch.Tensor):
                node = self.graph.apply("opaque", self.graph.one, *sources)
                self._shadow(out, fresh=True)[...] = node.index

    def _lower(self, func: Any, name: str, args: Any, kwargs: Any, result: Any) -> Any:
        if not isinstance(result, torch.Tensor) or "out" in kwargs or result.is_complex():
            raise NotImplementedError
        if not result.is_cpu:
            self.obstacle = self.obstacle or f"it runs on {result.device.type}"
        work = result.numel()
        if name in ("mm", "addmm", "mv", "addmv"):  # the zeros of a matrix cost next to nothing
            work = max(t.numel() for t in args[-2:]) // 25
            if work < MAX_NODES:
                used = [int(np.count_nonzero(self._indices(t))) * result.numel() for t in args[-2:]]
                work = 2 * min(used[0] // len(args[-2]), used[1] * len(args[-2]) // result.numel())
        if len(self.graph.nodes) + work > MAX_NODES:
            self.obstacle = self.obstacle or f"it has more than {MAX_NODES:,} scalar operations"
        if name in lowering.MOVES:  # these make no new node
            return self._move(func, name, args, kwargs)
        if self.obstacle and work > _SMALL:
            raise NotImplementedError
        if name == "_to_copy" and not result.is_floating_point() and args[0].dtype != torch.bool:
            to_truth = result.dtype == torch.bool
            name, args, kwargs = ("ne", (args[0], 0), {}) if to_truth else ("trunc", args[:1], {})
        if name not in self._rules:
            raise NotImplementedError

        def array(tensor: torch.Tensor) -> np.ndarray:
            return np.array(self.nodes(tensor), object).reshape(tensor.shape)

        args, kwargs = tree_map_only(torch.Tensor, array, (args, kwargs))
        return self._rules[name](*args, **kwargs)

    def _move(self, func: Any, name: str, args: Any, kwargs: Any) -> list[Node]:
        args = list(args)
        if name == "index_put" and any(args[3:]):
            raise NotImplementedError
        if name == "constant_pad_nd" and len(args) > 2:
            args[2] = self.graph.const(args[2]).index
        selector = {"index": 1, "index_put": 1, "index_select": 2, "gather": 2}.get(name)

        def indices(tensor: torch.Tensor) -> torch.Tensor:
            return torch.tensor(self._indices(tensor), device=tensor.device)

        for i, arg in enumerate(args):
            if i != selector:
                args[i] = tree_map_only(torch.Tensor, indices, arg)
            elif self.reaches(arg):
                raise NotImplementedError("it indexes a tensor by a state or a parameter")
        return [self.graph.nodes[i] for i in func(*args, **kwargs).reshape(-1).tolist()]


def _refuse_hidden_parameter(tensor: torch.Tensor) -> None:
    if tensor.requires_grad:
        raise ValueError(
            "it uses a tensor that requires grad but is not a parameter, so its gradient would "
            "be lost. Put it in `params` and read it from `p`, or detach it."
        )


class _Guard(TorchFunctionMode):
    """Stops the ways in which numbers leave a tensor without passing the dispatcher."""

    _EXITS = frozenset({"numpy", "__array__", "tolist", "__dlpack__", "__float__", "__int__"})
    _COPIES = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        given = [*args, *(kwargs or {}).values()]
        if any(isinstance(arg, torch.Tensor) and arg.layout != torch.strided for arg in given):
            raise ValueError("it uses a sparse tensor. Make it dense: its zeros cost nothing here.")
        if name in self._EXITS or name in self._COPIES:
            lists = [arg for arg in given if isinstance(arg, list | tuple)]
            if any(map(self.tracer.follows, given if name in self._EXITS else tree_leaves(lists))):
                raise ValueError(_NUMBER)
        return func(*args, **(kwargs or {}))
