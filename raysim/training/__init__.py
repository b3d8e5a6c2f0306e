"""Local training and evaluation on one device. Nothing here knows of Ray."""
