"""Where the checking of a file starts, and with which arguments."""
