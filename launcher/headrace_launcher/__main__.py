from headrace_launcher.cli.app import main

main()
