"""Whether an answer survives its model's assumptions."""
