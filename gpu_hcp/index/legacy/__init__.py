"""Opens and migrates indexes of earlier formats."""
