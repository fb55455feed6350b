"""Finds which column holds the user, the item, the time and the label."""
