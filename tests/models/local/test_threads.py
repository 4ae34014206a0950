"""torch's threads, as a new process gets them."""

import os
import subprocess
import sys

import pytest


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_threads_soon_stop_spinning_and_keep_to_a_cpu_limit(tiny):
    inherited = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    # joblib takes this limit as it takes a container's.
    environment = inherited | {"LOKY_MAX_CPU_COUNT": "1", "OMP_DISPLAY_ENV": "verbose"}
    program = f"import sayso; sayso.SystemOneClient(model={tiny!r}); import torch; print(torch.get_num_threads())"
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "1"
    assert "GOMP_SPINCOUNT = '3000'" in done.stderr
