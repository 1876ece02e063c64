"""Whole jobs, which join the alignment engines to files and models."""
