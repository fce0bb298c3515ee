"""Compile the outputs of a graph to a native function, with llvmlite."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import llvmlite.binding as llvm

from ..native import cpu_features
from ..special import link
from .graph import Node, ancestors, dependents, named
from .instructions import LANES, Body

# LLVM's time grows faster than the length of a function, and its use of registers gets worse. So
# a function of over _WHOLE operations is cut into pieces, which pass values through scratch memory.
_WHOLE, _PIECE = 600, 250


class Place(NamedTuple):
    """Where the leaves of one name live: a pointer argument and the first row behind it.

    A row is one number for each lane, or a single number if the place is `shared` by all lanes.
    """

    pointer: int
    first: int = 0
    shared: bool = False


Stores = Mapping[str, Sequence[Node | None]]


class Program:
    """Two native functions of the pointers in `places`, and of one more to `scratch` rows.

    The first stores `once`. The second stores `each`, and may be called many times after one call
    of the first: it redoes only the work that depends on the leaves named in `varying`.
    Both map the name of a place to the values of its rows, with None for a row to leave alone.
    A row that is read may be stored to only by the one value that reads it.
    """

    def __init__(
        self,
        places: Mapping[str, Place],
        once: Stores,
        each: Stores | None = None,
        varying: Sequence[str] = (),
        lanes: int = LANES,
    ) -> None:
        self._places, self._lanes = places, lanes
        self._pointers = 1 + max(place.pointer for place in places.values())
        stores = [
            [(n, places[name], row) for name in part for row, n in enumerate(part[name]) if n]
            for part in (once, each or {})
        ]
        order = ancestors(node for part in stores for node, _, _ in part)
        late = dependents(order, named(order, *varying))
        phases = [[n for n in order if n.args and (n in late) == second] for second in (0, 1)]
        self._engine = _machine_code(self._module(phases, stores))
        self.addresses = [self._engine.get_function_address(f"phase{i}") for i in (0, 1)]

    def _module(self, phases: list[list[Node]], stores: list[list[tuple[Node, Place, int]]]) -> str:
        pieces = [(phase, nodes) for phase in (0, 1) for nodes in _cut(phases[phase])]
        home = {node: i for i, (_, nodes) in enumerate(pieces) for node in nodes}
        due: list[dict[Node, list[tuple[Place, int]]]] = [{} for _ in pieces]
        for phase in (0, 1):
            own = [i for i, piece in enumerate(pieces) if piece[0] == phase]
            for node, place, row in stores[phase]:
                i = max(home.get(node, own[-1]), own[0])
                due[i].setdefault(node, []).append((place, row))
        last_use = {}
        for i, (phase, nodes) in enumerate(pieces):
            for used in [arg for node in nodes for arg in node.args] + list(due[i]):
                if used in home:  # what the second phase takes from the first is never freed
                    last_use[used] = i if pieces[home[used]][0] == phase else len(pieces)

        arguments = ", ".join(f"ptr %p{i}" for i in range(self._pointers + 1))
        declarations: set[str] = set()
        functions, calls = [], ["", ""]
        self.scratch = 0
        self._slots: dict[Node, int] = {}
        self._free: list[int] = []
        for i, (phase, nodes) in enumerate(pieces):
            keep = {node for node in nodes if last_use[node] > i}
            text = "\n".join(self._piece(Body(declarations, self._lanes), nodes, due[i], keep))
            self._free += [self._slots.pop(n) for n in list(self._slots) if last_use[n] == i]
            functions.append(f"define void @piece{i}({arguments}) nounwind {{\n{text}\nret void }}")
            calls[phase] += f"tail call void @piece{i}({arguments})\n"
        for phase, text in enumerate(calls):
            functions.append(f"define void @phase{phase}({arguments}) {{\n{text}ret void }}")
        return "\n".join(sorted(declarations) + functions)

    def _piece(
        self,
        body: Body,
        nodes: list[Node],
        due: dict[Node, list[tuple[Place, int]]],
        keep: set[Node],
    ) -> list[str]:
        values: dict[Node, str] = {}

        def value(node: Node) -> str:
            if node not in values:
                if node.op == "const":
                    values[node] = body.constant(node.value)
                elif node.op == "leaf":
                    place = self._places[node.value[0]]
                    load = body.load_shared if place.shared else body.load
                    values[node] = load(place.pointer, place.first + node.value[1])
                else:
                    values[node] = body.load(self._pointers, self._slots[node])
            return values[node]

        def store(node: Node) -> None:
            for place, row in due.pop(node, ()):
                body.store(value(node), place.pointer, place.first + row)

        for node in nodes:
            values[node] = body.apply(node.op, *map(value, node.args))
            if node in keep:
                self._slots[node] = self._free.pop() if self._free else self.scratch
                self.scratch = max(self.scratch, self._slots[node] + 1)
                body.store(values[node], self._pointers, self._slots[node])
            store(node)
        for node in list(due):
            store(node)
        return body.lines


def _cut(nodes: list[Node]) -> list[list[Node]]:
    if len(nodes) <= _WHOLE:
        return [nodes]
    return [nodes[first : first + _PIECE] for first in range(0, len(nodes), _PIECE)]


@lru_cache(maxsize=64)
def _machine_code(source: str) -> llvm.ExecutionEngine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    link(source)
    machine = llvm.Target.from_default_triple().create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=cpu_features(),
        opt=1,
        jit=True,
    )
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
