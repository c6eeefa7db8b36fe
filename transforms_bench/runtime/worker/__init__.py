"""A runner in another interpreter: both ends of its socket, and the messages between them."""
