"""The `fastload` command: one module per subcommand."""
