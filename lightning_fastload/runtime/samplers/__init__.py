"""Users' own samplers and batch samplers, as orders of the plan."""
