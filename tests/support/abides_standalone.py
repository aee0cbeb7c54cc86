"""The program that reports a run of real ABIDES, for the interpreter that `HDPBENCH_ABIDES_PYTHON` names."""

import json
import os
import subprocess

ABIDES_PYTHON = os.environ.get("HDPBENCH_ABIDES_PYTHON")
_PROGRAM = """
import json, sys, time
from abides_core import abides
from abides_markets.configs import rmsc04

start = time.process_time()
quiet = {"stdout_log_level": "ERROR", "log_orders": False}
config = rmsc04.build_config(seed=int(sys.argv[1]), end_time=sys.argv[2], **quiet)
book = abides.run(config)["agents"][0].order_books["ABM"]
seconds, day = time.process_time() - start, config["start_time"]
trades = [
    [int(event["time"]) - day, int(event["quantity"]), int(event["agent_id"]), int(event["oppos_agent_id"])]
    for event in book.history if event["type"] == "EXEC"
]
levels = [[int(row["QuoteTime"]) - day, row["bids"].tolist(), row["asks"].tolist()] for row in book.book_log2]
print(json.dumps({"seconds": seconds, "trades": trades, "book": levels}))
"""


def run_abides(seed, mkt_close, directory):
    """Its CPU seconds; each trade's time, quantity, maker and taker; and ten levels after each change."""
    line = [ABIDES_PYTHON, "-c", _PROGRAM, str(seed), mkt_close]
    return json.loads(subprocess.check_output(line, cwd=directory, text=True).splitlines()[-1])
