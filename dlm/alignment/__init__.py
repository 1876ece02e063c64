"""Engines that link the words of two texts and explain why a model prefers one."""
