"""How many rows a certificate will take, before any of them is labelled."""

from sayso.training.dataset import Split
from sayso.training.proofs import risk_of, rows_needed

# The fewest rows that can certify leave no room for a mistake, or for an answer that is turned away.
_HEADROOM = 2


def random_rows_to_label(max_error: float, *, bounds: int, hard_rows: int, earlier_looks: int) -> int:
    """A round number that gives a good fit a fair chance to certify `bounds` bounds of that rate."""
    least = rows_needed(max_error, risk_of(earlier_looks + 1, bounds))
    held = _HEADROOM * least
    so_far = Split(training=list(range(hard_rows)), held=[], rows_missing=0)
    return max(so_far.more_rows_to_hold(held, least), round(held, -1))  # A hard row is never held out.
