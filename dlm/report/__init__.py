"""Figures and a page, drawn from artifacts alone."""
