"""Annotations as the static checker uses them: to check a value, and to make one."""
