"""Whether a run fits its GPU: what libraries take, what holds the memory, and the limit."""
