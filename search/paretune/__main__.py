"""`python -m paretune`."""

from paretune.cli.main import main

main()
