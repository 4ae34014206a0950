"""Many unlike questions, each on a few short texts. They teach a head where yes begins for a question that is new."""

from random import Random

from sayso.training.readout.cases import Case, noul_case
from sayso.training.readout.generated.phrases import phrases


def traits(rng: Random) -> list[Case]:
    """A text that has a trait and one that lacks it, so that the question alone says nothing of the answer."""
    trait = rng.choice(phrases("traits"))
    instructions = rng.choice(trait["asks"])
    return [noul_case(rng.choice(trait[side]), instructions, side == "has") for side in ("has", "lacks")]
