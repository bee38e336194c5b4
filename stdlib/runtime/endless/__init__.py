"""What the drivers of an infinite horizon share."""
