"""The clock around steps and spans, and the instruments that look at what they return."""
