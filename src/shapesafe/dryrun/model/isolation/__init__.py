"""Keeps a preflight from leaving traces.

Where it can, the whole preflight runs in a forked child (`child.py`), and nothing needs undoing
afterwards. The other files undo what they can see: between one run and the next, and after the
last where there is no child.

`train` imports `child`, `closures` and `generators`, so they must load on a torch that cannot make
a dry run.
"""
