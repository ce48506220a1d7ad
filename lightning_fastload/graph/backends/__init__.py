"""What executes planned graph batches."""
