"""Tan and Ngo's method: regions are clustered into blobs, and Apriori mines the sets of blobs that predict a word."""
