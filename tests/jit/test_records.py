import subprocess
import sys

PROGRAM = """
import numba
import numpy as np

numba.njit(lambda: 0)()

from hdpbench.jit.records import Record, Table, make_record_getter, get_dtype, link_tables

class Quote(Record):
    price: float

class Quotes(Record):
    table: Table[Quote]

get_quotes = make_record_getter(Quotes)
size = get_dtype(Quotes).itemsize
blocks = np.zeros((1, size + 8), np.uint8)
rows = blocks[:, size:].view(float)
rows[:] = 1.5
link_tables(blocks[:, :size].view(get_dtype(Quotes))[:, 0]["table"], rows)
print(numba.njit(lambda blocks: get_quotes(blocks, 0).table[0].price)(blocks))
"""


def test_tables_take_constant_indices_when_another_kernel_was_compiled_before_the_import():
    process = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert process.stdout.split() == ["1.5"], process.stderr
