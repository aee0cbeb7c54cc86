"""Trading tasks on Gaussian price changes, whose optimum is exact for every length of memory."""
