"""Keeps a script from changing the machine: its files, the network and child processes."""
