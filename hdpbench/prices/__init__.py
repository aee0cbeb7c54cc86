"""Reading, adjusting and downloading candles."""
