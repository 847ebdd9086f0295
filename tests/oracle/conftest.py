import pytest
import torch

import qloom

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(2718)


@pytest.fixture(autouse=True)
def _keep_spoiled_results():
    """The frameworks' bits are compared on NaN and overflow too."""
    with qloom.record_findings():
        yield
