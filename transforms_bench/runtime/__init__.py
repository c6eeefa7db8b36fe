"""All that runs beside the user's code, in any interpreter back to Python 3.9. Prints nothing."""
