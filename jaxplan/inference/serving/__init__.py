"""jaxplan's own server, which speaks OpenAI's chat API."""
