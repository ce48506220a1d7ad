"""The environment check: `survey` describes a machine, and pure rules say what works on it and why."""
