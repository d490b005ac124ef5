"""The five classic features, one file each."""
