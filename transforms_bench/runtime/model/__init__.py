"""The plain data that the engine and the runtime share. It does not import torch."""
