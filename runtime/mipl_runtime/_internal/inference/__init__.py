"""`mipl-infer`: its inputs are cut into pieces, each piece is answered here or by Ray, and the answers are joined."""
