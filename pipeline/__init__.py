"""Readings and diary in, glucose estimates out."""
