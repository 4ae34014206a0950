"""All the code that holds tensors. Importing it sets torch's threads up to share the machine."""

import os

# GNU OpenMP reads this as torch loads it. By default a thread spins for a hundred times as long before it sleeps, and
# so keeps the core from the very thread that it waits for, once there is other work.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")

import joblib
import torch

# torch counts the host's cores, even in a container that may use only a few. joblib knows of such limits.
if "OMP_NUM_THREADS" not in os.environ and joblib.cpu_count() < torch.get_num_threads():
    torch.set_num_threads(joblib.cpu_count())
