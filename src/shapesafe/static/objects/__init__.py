"""The objects of the program under analysis, as the interpreter holds them."""
