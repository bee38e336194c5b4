"""The algorithms, their run-time support and the library of .ctl files."""
