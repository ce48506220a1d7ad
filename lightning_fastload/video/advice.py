"""What the monitor advises for video, by the cause of a wait."""

ADVICE = {"decode": "Store the videos at a smaller size or with more keyframes, or decode on the GPU."}
