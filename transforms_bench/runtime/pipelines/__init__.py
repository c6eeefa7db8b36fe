"""What is timed: the built-in steps and users' own pipelines, made into variants."""
