"""Sort individuals into groups that were measured alike, and plan the solves that they need.

A *group* has one set of covariates, doses, times and outputs, so its rows can be compared with the
same simulations. Its *condition* is its covariates and doses alone. A *design* is a condition with
the times at which to solve it; groups of one condition may share a design that has all their times.

Take three individuals with one output. A and B were seen at times 1 and 2, and C at 2 and 5. They
make two groups, {A, B} and {C}, and one design with the times 1, 2 and 5. The first group reads
the *cells* 0 and 1 of a simulation, and the second reads 1 and 2.

So that no Python loop runs over individuals, groups of about the same size are padded into one
`PaddedGroups`, and designs into one `DesignSet`. Only `study`, `objective` and `checks` see the padding.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..engine import CovariateLayout, Designs, Dose
from .dataset import Data

# A group gets a `fraction` of the n simulations: a power of two, which grows with its size.
_FULL_GROUP = 1024  # a group this large always gets all n
_LEAST_FRACTION, _MOST_FRACTION = 1 / 16, 4  # for one group, and for all groups of one design
_STOPS_PER_SOLVE = 10  # a solve costs about as much as this many observation times
_MOST_NUMBERS = 2**21  # of simulations in one `PaddedGroups`, so that they stay in the cache
_SEARCH_GROUPS, _SEARCH_ROWS, _SEARCH_TOTAL = 128, (16, 256), 1024  # what `thinned` keeps


class DesignSet(NamedTuple):
    """Designs that are solved in one batch, each for `fraction` · n individuals."""

    designs: Designs  # their times are padded with the last
    fraction: float

    @property
    def times(self) -> np.ndarray:
        return self.designs.times


class PaddedGroups(NamedTuple):
    """Groups that are each compared with `fraction` · n simulations of a design in one set."""

    design_set: int
    fraction: float
    design: np.ndarray  # (groups,)
    offset: np.ndarray  # (groups,): where its simulations begin, in units of n
    cells: np.ndarray  # (groups, columns): places in a flattened (times, outputs)
    real: np.ndarray  # (groups, columns): false for padding
    rows: np.ndarray  # (groups, rows, columns): the measurements
    counts: np.ndarray  # (groups, rows): how often each row counts; 0 for padding
    members: np.ndarray  # (groups, rows): its individual

    @property
    def sizes(self) -> np.ndarray:
        return self.counts.sum(1)


class _Measurements(NamedTuple):
    """Every value that is not missing, by individual. Replicates of a time are separate *stops*."""

    value: np.ndarray
    stop: np.ndarray  # an index into `stop_times`
    output: np.ndarray
    stop_times: np.ndarray
    first: np.ndarray  # (individuals,): where their values begin
    number: np.ndarray  # (individuals,)


class _Groups(NamedTuple):
    """One entry for each group, and one in `column_*` for each column of each group."""

    leader: np.ndarray  # its first individual
    size: np.ndarray
    width: np.ndarray  # its number of columns
    condition: np.ndarray
    fraction: np.ndarray
    members: np.ndarray  # (individuals,), group by group
    column_group: np.ndarray
    column_measurement: np.ndarray  # the leader's measurement in that column


class _Designs(NamedTuple):
    of_group: np.ndarray  # (groups,)
    first_group: np.ndarray  # (designs,)
    length: np.ndarray  # (designs,): the number of stops
    times: np.ndarray  # of all stops, design by design
    cells: np.ndarray  # for each column of each group


def conditions(data: Data) -> np.ndarray:
    """A number for each individual, the same for those with the same covariates and doses."""
    key = np.zeros(len(data), np.uint64)
    for column in data.covariate_values.T:
        key = _hash(key + column.view(np.uint64))
    for table in data.doses, data.changes:
        of_rows = np.zeros(len(table), np.uint64)
        for column in table.T[1:]:
            of_rows = _hash(of_rows + column.view(np.uint64))
        np.add.at(key, table[:, 0].astype(int), of_rows)
    return _numbered(key)[0]


def arrange(data: Data) -> tuple[list[DesignSet], list[PaddedGroups]]:
    measurements = _measurements(data)
    groups = _find_groups(data, measurements)
    designs = _find_designs(data, measurements, groups)
    sets, set_of_design, place_in_set = _design_sets(data, groups, designs)
    offset = _offsets(groups.fraction, designs.of_group)
    set_of, design_of = set_of_design[designs.of_group], place_in_set[designs.of_group]
    padded = []
    for chosen in _alike_groups(groups, set_of):
        where = set_of[chosen[0]], groups.fraction[chosen[0]], design_of[chosen], offset[chosen]
        padded.append(PaddedGroups(*where, *_pad(chosen, groups, designs, measurements)))
    return sets, padded


def own_simulations(
    sets: list[DesignSet], padded: list[PaddedGroups]
) -> tuple[list[np.ndarray], list[int]]:
    """For each row, a simulation of its design that no other has; and how many each set then needs."""
    taken, picks = [np.zeros(len(each.times), int) for each in sets], []
    for groups in padded:
        first, count = np.empty(len(groups.rows), int), groups.rows.shape[1]
        for g, design in enumerate(groups.design):
            first[g] = taken[groups.design_set][design]
            taken[groups.design_set][design] += count
        picks.append(first[:, None] + np.arange(count))
    return picks, [int(counts.max()) for counts in taken]


def value_places(groups: PaddedGroups, first_values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(groups, rows, columns): each one's place among the data's values, and if it is no padding."""
    places = first_values[groups.members][..., None] + groups.real.cumsum(1)[:, None] - 1
    return places, (groups.counts > 0)[..., None] & groups.real[:, None]


def thinned(data: Data, padded: list[PaddedGroups], rng: np.random.Generator) -> Data:
    """Enough of the data to search on: some individuals from each of some groups."""
    wanted = rng.permutation(sum(len(groups.rows) for groups in padded)) < _SEARCH_GROUPS
    each, kept = (
        int(np.clip(_SEARCH_TOTAL // wanted.sum(), *_SEARCH_ROWS)),
        np.zeros(len(data), bool),
    )
    for groups in padded:
        chosen, wanted = np.split(wanted, [len(groups.rows)])
        kept[groups.members[chosen, :each]] = True
    return data if kept.all() else data.keep(kept[data.owner])


def _measurements(data: Data) -> _Measurements:
    index = np.arange(len(data.time))
    is_new = (np.diff(data.owner, prepend=-1) != 0) | (np.diff(data.time, prepend=np.nan) != 0)
    replicate = index - np.maximum.accumulate(index * is_new)
    times, time_index = np.unique(data.time, return_inverse=True)
    copies = replicate.max() + 1
    row, output = np.nonzero(~np.isnan(data.values))
    stop, count = (time_index * copies + replicate)[row], np.bincount(data.owner[row])
    stop_times = np.repeat(times, copies)
    return _Measurements(data.values[row, output], stop, output, stop_times, _starts(count), count)


def _find_groups(data: Data, measurements: _Measurements) -> _Groups:
    """Individuals are in one group if the hashes of their conditions and their cells agree."""
    condition = conditions(data)
    cells = _hash(measurements.stop * len(data.outputs) + measurements.output)
    pattern = np.add.reduceat(cells, measurements.first)
    group, leader = _numbered(_hash(pattern) + condition.astype(np.uint64))
    size, width = np.bincount(group), measurements.number[leader]
    members = np.lexsort([_hash(np.arange(len(data))), group])  # shuffled within each group
    wanted = size * max(1 / _FULL_GROUP, _MOST_FRACTION / len(data))
    fraction = _power_of_two(wanted).clip(_LEAST_FRACTION, 1)
    owner = np.repeat(np.arange(len(size)), width)
    measurement = measurements.first[leader][owner] + np.arange(len(owner)) - _starts(width)[owner]
    return _Groups(leader, size, width, condition[leader], fraction, members, owner, measurement)


def _find_designs(data: Data, measurements: _Measurements, groups: _Groups) -> _Designs:
    """The groups of one condition share a design, unless that costs over twice their own solves."""
    stop, stops = measurements.stop[groups.column_measurement], len(measurements.stop_times)
    condition, fraction = groups.condition, groups.fraction
    union = np.bincount(np.unique(condition[groups.column_group] * stops + stop) // stops)
    apart = fraction * (_STOPS_PER_SOLVE + np.bincount(data.owner)[groups.leader])
    together = np.bincount(condition, fraction).clip(max=_MOST_FRACTION) * (
        _STOPS_PER_SOLVE + union
    )
    shares = (together <= 2 * np.bincount(condition, apart))[condition]
    design, first_group = _numbered(
        np.where(shares, condition, len(union) + np.arange(len(shares)))
    )

    column_design = design[groups.column_group]
    pairs, position = np.unique(column_design * stops + stop, return_inverse=True)
    length = np.bincount(pairs // stops)
    cells = (position - _starts(length)[column_design]) * len(data.outputs)
    cells += measurements.output[groups.column_measurement]
    return _Designs(design, first_group, length, measurements.stop_times[pairs % stops], cells)


def _offsets(fraction: np.ndarray, design: np.ndarray) -> np.ndarray:
    """The groups of a design take its simulations in turn, the largest group first."""
    order, offset = np.lexsort([-fraction, design]), np.empty(len(design))
    offset[order] = _starts(fraction[order])
    return offset - _starts(np.bincount(design, fraction))[design]


def _design_sets(
    data: Data, groups: _Groups, designs: _Designs
) -> tuple[list[DesignSet], np.ndarray, np.ndarray]:
    """The sets of similar designs; and for each design, its set and its place in that."""
    fraction = _power_of_two(np.bincount(designs.of_group, groups.fraction))
    fraction = fraction.clip(max=_MOST_FRACTION)
    doses, changes = (
        np.bincount(t[:, 0].astype(int), minlength=len(data)) for t in (data.doses, data.changes)
    )
    first_dose, first_change, first_time = map(_starts, (doses, changes, designs.length))
    changing, person = data.changing, groups.leader[designs.first_group]
    layout = CovariateLayout(data.covariates, None, tuple(data.covariates[i] for i in changing))
    layout = layout.with_kinds_of(data.doses[:, 1:])
    sets: list[DesignSet] = []
    set_of_design, place = np.empty((2, len(person)), int)
    for chosen in _alike(doses[person], fraction, _power_of_two(designs.length)):
        who = person[chosen]
        own_doses = data.doses[_ranges(first_dose[who], doses[who])[0], 1:]
        own_doses = own_doses[..., [*Dose, *(len(Dose) + i for i in changing)]]
        pairs = own_doses[..., : Dose.CMT].reshape(len(who), -1)
        rows, is_real = _ranges(first_change[who], changes[who])
        own_changes = data.changes[rows][..., [1, *(3 + i for i in changing)]]
        own_changes[~is_real, 0] = np.inf
        found = Designs(
            layout._replace(doses=own_doses.shape[1] if data.dose else None),
            np.hstack([data.covariate_values[who], pairs])[:, None],
            designs.times[_ranges(first_time[chosen], designs.length[chosen])[0]],
            designs.length[chosen],
            own_doses,
            own_changes,
        )
        set_of_design[chosen], place[chosen] = len(sets), np.arange(len(chosen))
        sets.append(DesignSet(found, fraction[chosen[0]]))
    return sets, set_of_design, place


def _alike_groups(groups: _Groups, design_set: np.ndarray) -> list[np.ndarray]:
    """Groups that need little padding to stand together."""
    found = []
    shapes = _power_of_two(groups.size), _power_of_two(groups.width)
    for alike in _alike(design_set, groups.fraction, *shapes):
        numbers = len(alike) * groups.fraction[alike[0]] * _FULL_GROUP * groups.width[alike].max()
        found += np.array_split(alike, min(len(alike), 1 + int(numbers // _MOST_NUMBERS)))
    return found


def _pad(
    chosen: np.ndarray, groups: _Groups, designs: _Designs, measurements: _Measurements
) -> tuple[np.ndarray, ...]:
    """The last five fields of a `PaddedGroups`, for the `chosen` groups."""
    places, present = _ranges(_starts(groups.size)[chosen], groups.size[chosen])
    members = groups.members[places]
    columns, real = _ranges(_starts(groups.width)[chosen], groups.width[chosen])
    within = (columns - columns[:, :1])[:, None]
    rows = measurements.value[measurements.first[members][:, :, None] + within]
    return designs.cells[columns], real, rows, 1.0 * present, members


def _hash(key: np.ndarray) -> np.ndarray:
    """SplitMix64, whose collisions are too rare to matter."""
    key = key.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> 27) * np.uint64(0x94D049BB133111EB)
    return key ^ key >> 31


def _numbered(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct keys in order of appearance, and say where each first appears."""
    _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse], np.sort(first)


def _starts(lengths: np.ndarray) -> np.ndarray:
    """Where each of some consecutive stretches begins."""
    return np.cumsum(lengths) - lengths


def _power_of_two(values: ArrayLike) -> np.ndarray:
    """Rounded up."""
    return 2.0 ** np.ceil(np.log2(values))


def _alike(*keys: np.ndarray) -> list[np.ndarray]:
    """The indices, in sets that agree in all `keys`."""
    order = np.lexsort(keys)
    return np.split(order, 1 + np.flatnonzero(np.diff(np.array(keys)[:, order]).any(0)))


def _ranges(first: np.ndarray, count: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ranges as the rows of a matrix, padded with their last entry, and which are not padding."""
    steps = np.arange(count.max())
    return first[:, None] + np.minimum(steps, count[:, None] - 1), steps < count[:, None]
