"""One module for each command, with `run(arguments) -> exit status`, and how they print."""
