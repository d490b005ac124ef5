"""The two papers' methods: Feng and Bhanu's, and Tan and Ngo's."""
