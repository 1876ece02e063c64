"""Requests in, results out: scheduling, sampling and the checks that all back ends share."""
