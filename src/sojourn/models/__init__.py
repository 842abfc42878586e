"""Model families. Each has a description, a likelihood and a result."""
