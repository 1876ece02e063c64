"""Forward passes on MLX."""
