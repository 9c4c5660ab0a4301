"""`python -m headrace_launcher`, which installed services run."""

from headrace_launcher.cli.app import main

main()
