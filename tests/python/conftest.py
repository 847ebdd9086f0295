import os
import subprocess
import sys

import numpy as np
import pytest


@pytest.fixture
def weights():
    return np.random.default_rng(1).standard_normal((6, 64), dtype=np.float32)


@pytest.fixture
def run_python(tmp_path):
    """Runs a script in a new process with an empty kernel cache, and returns what it prints."""

    def run(script, **variables):
        environment = os.environ | {"QLOOM_CACHE": str(tmp_path / "cache")} | variables
        environment.pop("QLOOM_ISA", None)
        done = subprocess.run(
            [sys.executable, "-c", script],
            env=environment,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
