"""Describe each class of a mixture by numbers, so that a swap of labels can be recognised."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..compiler.graph import Node, ancestors, evaluate, named, substitute

if TYPE_CHECKING:
    from .traced_model import TracedModel

_SCALES = np.repeat([1.0, 300.0], 4)  # of the probing states; exp(−E/T) is 0 at the first


class Classes(NamedTuple):
    """One draw among K classes. `beyond` has K − 1 nodes: the kth is 1 if the class is above k."""

    beyond: list[Node]
    weights: list[Node]


def describe(
    traced: TracedModel, theta: np.ndarray, covariates: np.ndarray, t: float
) -> list[np.ndarray]:
    """For each draw of a class, (classes, numbers, probes): its weight, then the model's functions.

    Probes are fixed states and draws, under some rows of the `covariates`.
    """
    counts = [node for node in ancestors(traced.as_written) if node.op == "count_quantile"]
    functions = substitute(traced.as_written, {n: n.args[1] * (1 + n.args[2]) for n in counts})
    order = ancestors(functions + [node for each in traced.classes for node in each.weights])
    rng, probes = np.random.default_rng(0), len(_SCALES)
    tables = {"theta": theta, "given": rng.choice(covariates, probes).T, "t": np.array([t])}
    known = {leaf: tables[leaf.value[0]][leaf.value[1]] for leaf in named(order, *tables)}
    known |= {leaf: _SCALES * rng.uniform(0.2, 0.9, probes) for leaf in named(order, "x", "record")}
    known |= {leaf: rng.standard_normal(probes) for leaf in named(order, "u", "e")}
    for each in traced.classes:
        known |= _forced(each, rng.integers(len(each.weights), size=probes))
    found = []
    for each in traced.classes:
        count = len(each.weights)
        values = evaluate(order, known | _forced(each, np.arange(count)[:, None]))
        table = np.empty((count, 1 + len(functions), probes))
        for i, node in enumerate(functions):
            table[:, 1 + i] = values[node]
        for k, node in enumerate(each.weights):
            table[k, 0] = values[node]
        found.append(table)
    return found


def _forced(classes: Classes, chosen: np.ndarray) -> dict[Node, np.ndarray]:
    return {node: 1.0 * (chosen > k) for k, node in enumerate(classes.beyond)}
