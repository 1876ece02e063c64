"""Engines that tell whether a model wrote some replies."""
