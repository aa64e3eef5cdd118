"""A sweep in words and pictures: as HTML, Markdown or CSV, and for the terminal."""
