"""--against: a commit as a second build, in the same environment as the working tree."""
