"""The steps of the built-in tasks that torchvision does not ship.

A recipe's name is looked up in the file of its API and kind, so classes here may share a name.
"""
