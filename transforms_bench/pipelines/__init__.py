"""What is timed. Also runs in other interpreters, so it imports only torch, torchvision, Pillow and pycocotools."""
