"""Densification: the interface of a strategy, the slots that it fills, and two strategies."""
