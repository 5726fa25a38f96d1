"""What the environments with tools share: sources, checked calls, and a judge."""
