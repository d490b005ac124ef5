"""The ways to score concepts in photos: one package each, and what they share."""
