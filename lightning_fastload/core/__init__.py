"""The plan, the backend registry, spans and errors. Nothing here imports torch."""
