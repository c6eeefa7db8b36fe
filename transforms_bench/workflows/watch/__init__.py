"""`watch`: letting a training run go on with the hook, and gathering what its processes have seen."""
