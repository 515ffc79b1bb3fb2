"""The pages for writing, reading, starting and scheduling workflows."""
