"""The faster steps. A written file gets those that it uses. The rules in `workflows/tune/rules` say why each is sound.

A step is only called on inputs of the form that its rule saw. It must not let a small difference in its input grow.
"""
