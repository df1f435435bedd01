"""The fake machine as a script meets it: data stays real, and only the model has no values."""
