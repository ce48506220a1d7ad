"""Reading clocks, loaders and processes while a loop runs. Much of this runs in every step, and must stay cheap."""
