"""`shapesafe annotate`: from the calls that a dry run saw to annotations in the user's files."""
