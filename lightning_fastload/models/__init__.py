"""Small reference models, and generated data to train them on."""
