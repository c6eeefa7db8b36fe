"""`watch`: letting a training run go on with the hook, gathering what its processes have seen, and reporting that."""
