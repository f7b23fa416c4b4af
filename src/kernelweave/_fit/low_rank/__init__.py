"""Models on a few landmark rows, fitted by passes over rows that need not fit in memory."""
