"""Keep a costly fact about an object for as long as that object lives."""

from collections.abc import Callable
from functools import wraps
from weakref import WeakKeyDictionary


def memoised[Owner, Fact](function: Callable[[Owner], Fact]) -> Callable[[Owner], Fact]:
    """``functools.cache`` for one argument, which it does not keep alive."""
    known: WeakKeyDictionary[Owner, Fact] = WeakKeyDictionary()

    @wraps(function)
    def recall(owner: Owner) -> Fact:
        if owner not in known:
            known[owner] = function(owner)
        return known[owner]

    return recall
