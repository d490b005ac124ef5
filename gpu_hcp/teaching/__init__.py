"""Records a user's answers in an index, and learns concepts from them."""
