"""All that runs in the user's process or interpreter.

It keeps to Python 3.9, and needs only torch, torchvision, Pillow, NumPy and pycocotools, so that it runs where this
package is not installed. `runner.py` times variants. `hook/` enters a user's script, `watch/` follows its training, and
`tune/` holds the faster functions.
"""
