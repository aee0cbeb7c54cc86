"""Options under which an agent that was trained on version 1 of the task gets its original observations."""

from typing import Any

from hdpbench.envs.trading.history import resolve_data
from hdpbench.envs.trading.options import TradingOptions
from hdpbench.prices.candles import report_read_errors
from hdpbench.prices.reading.headers import rank_header
from hdpbench.prices.reading.layout import ColumnLayout
from hdpbench.prices.reading.tables import open_table


def migrate_from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 applied only an adjusted close, unchecked and only to prices, and dated every bar in UTC."""
    file, options = resolve_data(TradingOptions.parse(stored))
    with report_read_errors(file):
        layout = ColumnLayout(open_table(file, options.encoding), options)
    columns: dict[str, str | int] = {"adjusted": False, "factor": False, "split": False, "dividend": False}
    if (index := layout.roles.get("adjusted")) is not None:
        header = layout.headers[index]
        if layout.by_position:
            columns |= _get_positional_volume(layout, index)
        elif (header_rank := rank_header(header, "adjusted")) and header_rank[0] == 0:
            # A named column is used unchecked.
            columns["adjusted"] = header if layout.headers.count(header) == 1 else index + 1
    return stored | {
        "columns": columns | stored.get("columns", {}),
        "timezone": "UTC",
        "adjust_volume": False,
        "accept_jumps": True,
    }


def _get_positional_volume(layout: ColumnLayout, adjusted_index: int) -> dict[str, int]:
    """Version 1 read a fifth number as the volume if it was the last, or mostly above the bar's prices."""
    volume_index = layout.roles.get("volume")
    is_fifth = volume_index is None or adjusted_index < volume_index
    is_above = (layout.parse_sample(adjusted_index) > layout.parse_price_sample().max(0)).mean() >= 0.5
    is_volume = is_fifth and (volume_index is None or is_above)
    return {"volume": adjusted_index + 1} if is_volume else {}
