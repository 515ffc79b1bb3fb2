"""Plans, which say the most that a workflow can do; policy on them; and the gate that holds a run to them."""
