import pytest
import torch

pytest.register_assert_rewrite("support")


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(2718)
