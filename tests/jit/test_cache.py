import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hdpbench

OUTER = """
from hdpbench.jit.kernels import kernel
from hdpbench.middle import middle

@kernel
def outer():
    return middle()

@kernel
def double(number):
    return 2 * number
"""
MIDDLE = """
from hdpbench import inner
from hdpbench.jit.kernels import kernel

@kernel
def middle():
    return inner.VALUE
"""
MARKET_ENTRY = """
from hdpbench.jit.routines import entry_kernel
from hdpbench.middle import middle

@entry_kernel
def outer():
    return middle()
"""
MARKET_ROUTINE = """
from hdpbench import inner
from hdpbench.jit.routines import routine

@routine
def middle() -> int:
    return inner.VALUE
"""
PRINT_VALUE_AND_HITS = "from hdpbench.outer import outer; print(outer(), len(outer.stats.cache_hits))"
FAIL_DATA_WRITES = """
import errno, os
replace = os.replace
def replace_unless_data(source, target):
    if target.endswith(".nbc"):
        raise OSError(errno.ENOSPC, "No space left on device")
    replace(source, target)
os.replace = replace_unless_data
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A minimal copy of hdpbench, with a kernel that depends on a constant two imports away."""
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    source, copy = Path(hdpbench.__file__).parent, tmp_path / "hdpbench"
    for name in ("core", "jit"):
        shutil.copytree(source / name, copy / name)
    for name, code in {"__init__": "", "outer": OUTER, "middle": MIDDLE, "inner": "VALUE = 1"}.items():
        (copy / f"{name}.py").write_text(code)
    return copy


def run_python(package, code, **environment):
    command = [sys.executable, "-B", "-c", code]
    output = subprocess.check_output(command, cwd=package.parent, env=os.environ | environment, text=True)
    return output.strip()


def test_the_cache_serves_until_an_imported_module_changes_and_then_removes_stale_files(package):
    assert [run_python(package, PRINT_VALUE_AND_HITS) for _ in range(2)] == ["1 0", "1 1"]
    stale_files = set(package.glob("__pycache__/*"))
    (package / "inner.py").write_text("VALUE = 2")
    (package / "outer.py").write_text("\n" + OUTER)  # the line number is part of a cache file's name
    assert run_python(package, PRINT_VALUE_AND_HITS) == "2 0"
    files = set(package.glob("__pycache__/*"))
    assert len(files) == len(stale_files) and not files & stale_files


@pytest.mark.parametrize(
    ("outer", "middle"),
    [
        pytest.param(OUTER, MIDDLE, id="kernel"),
        pytest.param(MARKET_ENTRY, MARKET_ROUTINE, id="market routine", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_a_failed_data_write_neither_raises_nor_revives_old_code(package, outer, middle):
    (package / "outer.py").write_text(outer)
    (package / "middle.py").write_text(middle)
    assert run_python(package, PRINT_VALUE_AND_HITS) == "1 0"
    (package / "inner.py").write_text("VALUE = 2")
    assert run_python(package, FAIL_DATA_WRITES + PRINT_VALUE_AND_HITS) == "2 0"
    assert run_python(package, PRINT_VALUE_AND_HITS) == "2 0"


@pytest.mark.slow
def test_concurrent_writers_keep_their_own_signatures(package):
    """A second process compiles for floats between the first one's reading and writing of the cache."""
    interleave_writers = """
import os, subprocess, sys
from hdpbench.outer import double
replace = os.replace
def replace_after_other_writer(source, target):
    os.replace = replace
    subprocess.check_call([sys.executable, "-B", "-c", "from hdpbench.outer import double; double(0.5)"])
    replace(source, target)
os.replace = replace_after_other_writer
double(1)
"""
    run_python(package, interleave_writers)
    code = "from hdpbench.outer import double; print(double(3), double(0.25), len(double.stats.cache_hits))"
    assert run_python(package, code) == "6 0.5 2"


def test_kernels_compile_without_a_writable_cache_directory(package):
    (package / "__pycache__").touch()  # a regular file blocks the directory even for root
    blocked = str(package / "__pycache__")
    assert run_python(package, PRINT_VALUE_AND_HITS, HOME=blocked, XDG_CACHE_HOME=blocked) == "1 0"


@pytest.mark.slow
def test_a_truncated_cache_file_is_recompiled(package):
    run_python(package, PRINT_VALUE_AND_HITS)
    for file in package.glob("__pycache__/*"):
        file.write_bytes(file.read_bytes()[:100])
    assert [run_python(package, PRINT_VALUE_AND_HITS) for _ in range(2)] == ["1 0", "1 1"]
