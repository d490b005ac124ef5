"""Implementations of the annotation methods of two papers: Feng and Bhanu's, and Tan and Ngo's."""
