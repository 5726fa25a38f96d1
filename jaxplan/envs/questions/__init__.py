"""Questions about images, where a world model may move the camera before the answer."""
