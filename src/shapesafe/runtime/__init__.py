"""Checks on real values: `checked`, `check`, `example` and the import hook."""
