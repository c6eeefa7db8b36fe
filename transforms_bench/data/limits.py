"""Limits on what is read. docs/data.md lists them.

They lie far above real use, and keep a damaged file from taking all memory.
"""

ANNOTATION_FILE_BYTES = 8 * 2**30
IMAGE_FILE_BYTES = 512 * 2**20
PIXELS = 80_000_000

# The rest hold for one image.
OBJECTS = 20_000
ANNOTATION_BYTES = 64 * 2**20
MASK_BYTES = 4 * 2**30
OUTLINE_PIXELS = 10_000_000
RLE_RUNS = 4_000_000
COORDINATE = 1_000_000
