"""The state of the whole process that a measurement sets, or must record."""
