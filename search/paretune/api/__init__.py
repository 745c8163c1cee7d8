"""The public functions, which the command line calls too. Each imports what it needs when it runs."""
