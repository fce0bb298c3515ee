"""The library's own exceptions. Any other bad input raises ``ValueError``."""


class SolverError(RuntimeError):
    """A trajectory could not be solved."""


class TooLarge(ValueError):
    """A request exceeds one of the limits in ``docs/api.md``."""


MAX_BYTES = 8 * 2**30


def check_memory(numbers: float, what: str) -> None:
    """Refuse to hold more than ``MAX_BYTES`` of float64 `numbers` for one request."""
    if 8 * numbers > MAX_BYTES:
        raise TooLarge(
            f"{what} would need {8 * numbers / 2**30:,.0f} GiB; the limit is "
            f"{MAX_BYTES / 2**30:.0f} GiB. Ask for fewer individuals or times at once."
        )
