"""Engines that find a steering direction and how hard it can be pushed."""
