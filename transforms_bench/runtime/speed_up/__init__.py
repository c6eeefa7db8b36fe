"""`speed_up()`, which changes a user's objects in place. `tune` copies this code into each file that it writes.

So the modules import only each other, the standard library, torch, torchvision and Pillow. `switch` is not copied.
"""
