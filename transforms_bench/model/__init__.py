"""Ids, enums, errors and the records that every layer shares. Runs in other interpreters too."""
