"""`speed_up()` and the faster functions. `tune` copies those that a script needs into the file that it writes.

So the modules import only each other, the standard library, torch, torchvision, Pillow, NumPy and OpenCV.

A faster function stands in for one of Pillow or torchvision. It reads its arguments at each call, keeps nothing of
them, and draws nothing that the original would not. For whatever it was not proved on, it returns NotImplemented, and
the original runs. One that changes pixels takes only photos in colour, and never with nearest interpolation.
"""
