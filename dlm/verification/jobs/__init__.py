"""Whole jobs, which join the verification engines to files, models and servers."""
