"""What is measured next. Each rule is small, and is handed to the one loop."""
