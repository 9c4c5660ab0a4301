"""The `headrace` program. Each layer imports only those before it: terminal, runtime, web, cli."""
