"""Finding the lines and the steps on which loading spends its time."""
