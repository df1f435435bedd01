"""Finding modules, and computing only those of their globals that are used."""
