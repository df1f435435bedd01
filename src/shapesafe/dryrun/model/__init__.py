"""Preflight: the driver that runs one model and one loss, at several sizes."""
