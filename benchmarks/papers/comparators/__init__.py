"""Small versions of the methods that the two papers compare themselves with."""
