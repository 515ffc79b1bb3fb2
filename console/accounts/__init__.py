"""Who people are, how they sign in, and what their roles let them open."""
