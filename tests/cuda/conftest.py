import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def gpu():
    if not torch.cuda.is_available():
        pytest.skip(f"torch {torch.__version__} finds no CUDA GPU")
