"""Other forms of a built model: its towers, its attention, frozen, or with more items."""
