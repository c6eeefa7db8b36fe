"""The engine and what runs beside it. Prints nothing."""
