"""World models, and the wrapper through which an agent calls one."""
