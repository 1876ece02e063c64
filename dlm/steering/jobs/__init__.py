"""Whole jobs, which join the steering engines to files and models."""
