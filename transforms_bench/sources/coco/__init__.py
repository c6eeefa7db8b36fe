"""Reading COCO files, as their many exporters write them."""
