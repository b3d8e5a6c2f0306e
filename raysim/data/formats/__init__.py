"""One reader for each file format. None of them knows where its files lie."""
