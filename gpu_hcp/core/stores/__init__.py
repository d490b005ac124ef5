"""Clients that make single requests to S3, HTTP and fsspec's other stores. ``core.remote`` retries and checks them."""
