"""How many rows a certificate will take, before any of them is labelled."""

from itertools import count

from sayso.training.dataset import rows_to_hold
from sayso.training.proofs import risk_of, rows_needed
from sayso.training.selection import LEAST_ORDINARY_ROWS

# The fewest rows that can certify leave no room for a mistake, or for an answer that is turned away.
_HEADROOM = 2


def random_rows_to_label(max_error: float, *, bounds: int, hard_rows: int, earlier_looks: int) -> int:
    """A round number that gives a good fit a fair chance to certify `bounds` bounds of that rate.

    Enough of them are left to train on, since a fit that is calibrated on hard rows is too unsure of the others.
    """
    least = rows_needed(max_error, risk_of(earlier_looks + 1, bounds))

    def is_enough(random_rows: int) -> bool:
        held = rows_to_hold(hard_rows + random_rows, least)
        return _HEADROOM * least <= held <= random_rows - LEAST_ORDINARY_ROWS

    return next(filter(is_enough, count(10, 10)))
