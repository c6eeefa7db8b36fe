"""A user's pipeline as a tree of nodes, and the one way to wrap their calls. It does not import torchvision."""
