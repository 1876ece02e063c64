"""Whole jobs: each joins engines to corpora and models, and returns an artifact."""
