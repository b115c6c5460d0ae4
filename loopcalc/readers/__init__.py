"""Files in, model values out."""
