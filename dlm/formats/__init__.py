"""The files that dlm reads and writes."""
