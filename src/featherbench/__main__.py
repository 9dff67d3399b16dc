"""``python -m featherbench`` is the ``featherbench`` command."""

from featherbench.cli.app import main

main()
