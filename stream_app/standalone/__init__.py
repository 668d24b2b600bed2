"""`streamrec up`: every part of the product in one command."""
