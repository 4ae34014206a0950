"""sayso's embedders beside sentence-transformers, on the same models and texts: one at a time, and in bulk.

python -m benchmarks.encoders DATA_FOLDER [--rows N] [--turns N]    (needs `pip install sentence-transformers`)
"""

import argparse
from itertools import product
from pathlib import Path
from statistics import median

import numpy as np
from sentence_transformers import SentenceTransformer

from benchmarks.data import read_rows
from benchmarks.fit import print_row
from benchmarks.label import timed
from sayso.config import DEFAULT_EMBEDDER, Settings
from sayso.models.encoders.batching import open_encoder
from sayso.models.encoders.specs import EmbedderFeatures
from sayso.training.sources import SMALL_EMBEDDER

TEXTS_ALONE = 20


def encoders(name):
    ours = open_encoder(EmbedderFeatures.find(name, Settings()), Settings(device="cpu"))
    theirs = SentenceTransformer(name, device="cpu")
    return lambda texts: ours.compute(list(map(ours.prepare, texts))), theirs.encode


def encode_all(encode, batches):
    return np.vstack([encode(batch) for batch in batches])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rows", type=int, default=128)
    parser.add_argument("--turns", type=int, default=3)
    arguments = parser.parse_args()
    print("| Model | Texts | Given | sayso, ms a text | sentence-transformers | Times as fast | Largest difference |")
    for name in SMALL_EMBEDDER, DEFAULT_EMBEDDER:
        sides = encoders(name)
        for data_set, given in product(["banking77", "ag_news"], ["alone", "in bulk"]):
            texts = [row["state"] for row in read_rows(arguments.data, data_set)[: arguments.rows]]
            batches = [[text] for text in texts[:TEXTS_ALONE]] if given == "alone" else [texts]
            turns = [[timed(encode_all, side, batches) for side in sides] for _ in range(arguments.turns)]
            (_, vectors), (_, reference) = turns[-1]
            ours, theirs = (1000 * median(turn[side][0] for turn in turns) / len(vectors) for side in (0, 1))
            print_row(name, data_set, given, ours, theirs, theirs / ours, float(np.abs(vectors - reference).max()))


if __name__ == "__main__":
    main()
