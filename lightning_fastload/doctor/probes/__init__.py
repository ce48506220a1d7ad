"""Learning about a machine: from its files, and from libraries that run in processes of their own."""
