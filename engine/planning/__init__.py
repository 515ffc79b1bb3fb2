"""The blast radius of a workflow, the policy on it, and the gate that holds a run to it."""
