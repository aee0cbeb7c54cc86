import pytest
import torch

LIBRARIES = ["signatory", "iisignature", "esig", "pysiglib"]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=["native", *(pytest.param(name, marks=pytest.mark.backends) for name in LIBRARIES)])
def backend(request):
    return request.param
