"""Read and check workflows and their inputs."""

from engine.workflow.schema import json_schema

__all__ = ["json_schema"]
