"""The parts of `Endpoint`, the client of OpenAI-compatible servers."""
