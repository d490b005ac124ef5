"""Reading photos and labels, and writing files safely."""
