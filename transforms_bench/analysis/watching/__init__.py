"""What a watched training run says: how long it waits for each loader, and why."""
