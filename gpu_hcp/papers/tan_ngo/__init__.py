"""Tan and Ngo: blobs, and Apriori over them."""
