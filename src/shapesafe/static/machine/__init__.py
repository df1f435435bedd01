"""The interface through which code is run, and the way from it to the operators' rules."""
