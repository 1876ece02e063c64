"""Many sweeps from one manifest, and their summary."""
