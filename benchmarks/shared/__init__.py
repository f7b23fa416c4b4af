"""What every question uses: options, data, timing, tables and rival models."""
