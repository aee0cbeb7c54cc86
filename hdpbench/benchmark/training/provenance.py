"""The software and hardware behind a result."""

import os
import platform
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

from hdpbench import __version__
from hdpbench.core.errors import UserError
from hdpbench.core.source_files import PACKAGE_DIRECTORY, hash_files
from hdpbench.results.schema import RunSpec

LIBRARIES = ("numpy", "numba", "torch", "gymnasium", "ta-lib")


@cache
def get_versions(*libraries: str) -> dict[str, str]:
    found = {"hdpbench": __version__, "python": platform.python_version()}
    for library in libraries:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found


@cache
def get_hardware() -> dict[str, str]:
    description = Path("/proc/cpuinfo")
    cpuinfo = description.read_text() if description.exists() else ""
    # Virtual machines give one model name to processors of very different speeds.
    model = re.search(r"cpu family\s*: (\d+)\nmodel\s*: (\d+)\nmodel name\s*: (.*)", cpuinfo)
    fallback = platform.processor() or platform.machine()
    processor = f"{model[3]} (family {model[1]} model {model[2]})" if model else fallback
    return {"system": platform.system(), "processor": processor, "cores": str(os.cpu_count())}


def collect_provenance(spec: RunSpec) -> dict[str, str]:
    facts = get_versions(*LIBRARIES) | get_hardware() | {"device": spec.device}
    if isinstance(backend := spec.agent.options.get("backend"), str):
        facts |= {"backend": backend} | (get_versions(backend) if backend != "native" else {})
    if spec.device == "cuda":
        import torch

        facts["gpu"] = torch.cuda.get_device_name()
    return facts


@cache
def get_software() -> dict[str, str]:
    """What must be equal on all the machines of a cluster for their results to be one experiment's."""
    found = {name: release.partition("+")[0] for name, release in get_versions(*LIBRARIES).items()}
    code = hash_files(sorted(PACKAGE_DIRECTORY.rglob("*.py")))
    return found | {"python": ".".join(platform.python_version_tuple()[:2]), "hdpbench's code": code[:12]}


class Requirements(NamedTuple):
    """What a remote worker must have before it takes a job."""

    software: dict[str, str]
    device: str


def check_requirements(requirements: Requirements) -> None:
    here, host = get_software(), platform.node()
    differences = [
        f"{name} {here.get(name, 'missing')}, not {expected}"
        for name, expected in requirements.software.items()
        if here.get(name) != expected
    ]
    if differences:
        raise UserError(f"the worker on {host} has {'; '.join(differences)}")
    if requirements.device == "cuda":
        require_gpu(f"the worker host {host}")


def require_gpu(machine: str) -> None:
    import torch

    if not torch.cuda.is_available():
        raise UserError(f"device 'cuda' needs a GPU, and torch {torch.__version__} finds none on {machine}")
