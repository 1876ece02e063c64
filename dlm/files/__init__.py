"""Reading what users bring, and writing whole files or none."""
