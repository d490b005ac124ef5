"""The interfaces of feature extractors and scorers, their names, and the image operations that they share."""
