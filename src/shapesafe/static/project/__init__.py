"""Everything between the files on disk and the interpreter: settings, reading, cache, workers."""
