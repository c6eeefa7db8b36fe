"""A module for each Format. They print blocks, and know nothing of what was measured."""
