"""Reading workflows and their inputs."""
