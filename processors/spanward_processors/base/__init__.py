"""What every other folder uses: settings, patterns, limits and small helpers."""
