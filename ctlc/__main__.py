"""`python -m ctlc`."""

from ctlc.cli import main

if __name__ == "__main__":
    main()
