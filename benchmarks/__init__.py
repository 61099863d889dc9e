"""Speed and memory, as ratios within one run. `make bench` runs them; see docs/performance.md."""
