"""Sort individuals into groups that were measured alike, and plan the solves that they need.

A group has one set of covariates, doses, times and outputs. Groups of about the same size are
padded into one `Stack`, and designs into one `Plan`, so no Python loop runs over individuals.
"""

from typing import Any, NamedTuple

import numpy as np

from .data import Data
from .solver.blueprint import Given

_FULL_GROUP = 1024  # a group this large always gets all n simulations
_LEAST_SHARE, _MOST_SHARE = 1 / 16, 4
_STOPS_PER_SOLVE = 10  # a solve costs about as much as this many observation times
_STACK_NUMBERS = 2**21


class Plan(NamedTuple):
    """Designs that are solved in one batch, each for `share` · n individuals."""

    given: Given
    facts: np.ndarray  # (designs, 1, covariates and doses)
    times: np.ndarray  # (designs, times)
    share: float


class Stack(NamedTuple):
    """Groups that are each compared with `share` · n simulations of their design in a plan."""

    plan: int
    share: float
    design: np.ndarray  # (groups,)
    offset: np.ndarray  # (groups,): where its simulations begin, in units of n
    cells: np.ndarray  # (groups, columns): places in a flattened (times, outputs)
    real: np.ndarray  # (groups, columns): false for padding
    rows: np.ndarray  # (groups, rows, columns)
    counts: np.ndarray  # (groups, rows): how often each row counts; 0 for padding
    members: np.ndarray  # (groups, rows): its individual


def conditions(data: Data) -> np.ndarray:
    """A number for each individual, the same for those with the same covariates and doses."""
    key = np.zeros(len(data), np.uint64)
    for column in data.facts.T:
        key = _mix(key + column.view(np.uint64))
    owner, time, amount = data.doses.T
    np.add.at(key, owner.astype(int), _mix(_mix(time.view(np.uint64)) + amount.view(np.uint64)))
    return _codes(key)[0]


def arrange(data: Data) -> tuple[list[Plan], list[Stack]]:
    outputs, index = len(data.outputs), np.arange(len(data.time))
    fresh = (np.diff(data.owner, prepend=-1) != 0) | (np.diff(data.time, prepend=np.nan) != 0)
    replicate = index - np.maximum.accumulate(index * fresh)
    clock, moment = np.unique(data.time, return_inverse=True)
    copies = replicate.max() + 1
    moment, moments = moment * copies + replicate, len(clock) * copies

    row, output = np.nonzero(~np.isnan(data.values))
    measured, moment = data.values[row, output], moment[row]
    width = np.bincount(data.owner[row])
    first, condition = np.cumsum(width) - width, conditions(data)
    pattern = np.add.reduceat(_mix(moment * outputs + output), first)
    group, leader = _codes(_mix(pattern) + condition.astype(np.uint64))
    size, width, condition = np.bincount(group), width[leader], condition[leader]
    members = np.lexsort([_mix(np.arange(len(data))), group])  # shuffled within each group
    share = _doubled(size * max(1 / _FULL_GROUP, _MOST_SHARE / len(data))).clip(_LEAST_SHARE, 1)

    # The groups of one condition share a solve at all of their times, where that is cheaper.
    of = np.repeat(np.arange(len(size)), width)
    begins = np.cumsum(width) - width
    cell = first[leader][of] + np.arange(len(of)) - begins[of]
    union = np.bincount(np.unique(condition[of] * moments + moment[cell]) // moments)
    apart = share * (_STOPS_PER_SOLVE + np.bincount(data.owner)[leader])
    together = np.bincount(condition, share).clip(max=_MOST_SHARE) * (_STOPS_PER_SOLVE + union)
    shared = (together <= 2 * np.bincount(condition, apart))[condition]
    design, head = _codes(np.where(shared, condition, len(union) + np.arange(len(size))))
    stops, stop = np.unique(design[of] * moments + moment[cell], return_inverse=True)
    length = np.bincount(stops // moments)
    opening = np.cumsum(length) - length
    place = (stop - opening[design[of]]) * outputs + output[cell]
    order = np.lexsort([-share, design])
    offset = np.empty(len(size))
    offset[order] = np.cumsum(share[order]) - share[order]
    load = np.bincount(design, share)
    offset -= (np.cumsum(load) - load)[design]
    load = _doubled(load).clip(max=_MOST_SHARE)

    doses = np.bincount(data.doses[:, 0].astype(int), minlength=len(data))
    person = leader[head]
    plans: list[Plan] = []
    plan, number = np.empty((2, len(head)), int)
    for chosen in _alike(doses[person], load, _doubled(length)):
        who = person[chosen]
        taken = _padded((np.cumsum(doses) - doses)[who], doses[who])[0]
        facts = np.hstack([data.facts[who], data.doses[taken, 1:].reshape(len(who), -1)])
        times = clock[stops[_padded(opening[chosen], length[chosen])[0]] % moments // copies]
        given = Given(data.covariates, taken.shape[1] if data.dose else None)
        plan[chosen], number[chosen] = len(plans), np.arange(len(chosen))
        plans.append(Plan(given, facts[:, None], times, load[chosen[0]]))

    stacks = []
    for alike in _alike(plan[design], share, _doubled(size), _doubled(width)):
        numbers = len(alike) * share[alike[0]] * _FULL_GROUP * width[alike].max()
        for chosen in np.array_split(alike, min(len(alike), 1 + int(numbers // _STACK_NUMBERS))):
            seats, taken = _padded((np.cumsum(size) - size)[chosen], size[chosen])
            columns, real = _padded(begins[chosen], width[chosen])
            within = (columns - begins[chosen, None])[:, None]
            rows = measured[first[members[seats]][:, :, None] + within]
            where = (
                plan[design[chosen[0]]],
                share[chosen[0]],
                number[design[chosen]],
                offset[chosen],
            )
            stacks.append(Stack(*where, place[columns], real, rows, 1.0 * taken, members[seats]))
    return plans, stacks


def thinned(data: Data, stacks: list[Stack], rng: np.random.Generator) -> Data:
    """Enough to search on: 256 individuals of a group, in 128 groups, and about 1,024 in all."""
    groups = sum(len(stack.rows) for stack in stacks)
    wanted = rng.permutation(groups) < 128
    each, kept = int(np.clip(1024 // wanted.sum(), 16, 256)), np.zeros(len(data), bool)
    for stack in stacks:
        chosen, wanted = np.split(wanted, [len(stack.rows)])
        kept[stack.members[chosen, :each]] = True
    return data if kept.all() else data.keep(kept[data.owner])


def _mix(key: np.ndarray) -> np.ndarray:
    """SplitMix64, a hash whose collisions are too rare to matter."""
    key = key.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> 27) * np.uint64(0x94D049BB133111EB)
    return key ^ key >> 31


def _codes(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys in order of appearance, and say where each first appears."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse], np.sort(first)


def _doubled(values: Any) -> np.ndarray:
    return 2.0 ** np.ceil(np.log2(values))


def _alike(*keys: np.ndarray) -> list[np.ndarray]:
    order = np.lexsort(keys)
    return np.split(order, 1 + np.flatnonzero(np.diff(np.array(keys)[:, order]).any(0)))


def _padded(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges as the rows of a matrix, filled up with their last entry, and which are not filler."""
    steps = np.arange(count.max())
    return first[:, None] + np.minimum(steps, count[:, None] - 1), steps < count[:, None]
