"""The ABIDES market `rmsc04`, compiled, and exact to the nanosecond for every seed.

`simulation` is the event loop, `engine.state` defines a market's state, and `batch` allocates markets.
"""
