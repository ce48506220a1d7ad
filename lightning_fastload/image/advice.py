"""What the monitor advises for images, by the cause of a wait."""

ADVICE = {
    "backend pytorch": 'Try backend="cpu".',
    "decode": "Set cache=ImageCache(...), store the images at a smaller size, or decode on the GPU.",
}
