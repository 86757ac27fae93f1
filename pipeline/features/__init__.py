"""Causal 5-minute features from the probe, the diary and the clock."""
