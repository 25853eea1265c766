"""`python -m cputune`, which runs the shell command in a chosen interpreter."""

from cputune.shell.cli import main

if __name__ == "__main__":
    main()
