"""The .ctl files that any spec may import."""
