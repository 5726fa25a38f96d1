"""World models, and how an environment lends one to its agent."""
