"""The static checker. Nothing here imports torch or the code that it checks."""
