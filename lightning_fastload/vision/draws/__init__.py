"""The random part of each step, as a pure function of the plan's keys."""
