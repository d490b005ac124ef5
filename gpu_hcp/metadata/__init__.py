"""Reads when and where a photo was taken, and its keywords: from the photo, the files beside it, and its name."""
