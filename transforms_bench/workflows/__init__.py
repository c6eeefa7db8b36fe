"""One file or folder for each thing that a user does, and the parts that they share."""
