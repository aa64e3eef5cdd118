"""What the user gives a sweep: samples, raw text, images and audio, and labels."""
