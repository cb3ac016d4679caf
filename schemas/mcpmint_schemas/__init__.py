"""Pins, the overlay and the distilled schemas, as package data."""
