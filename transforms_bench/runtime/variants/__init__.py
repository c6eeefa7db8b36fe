"""From a task, a study or a user's code to variants that are ready to run."""
