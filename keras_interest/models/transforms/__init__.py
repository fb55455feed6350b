"""Other forms of a built model: towers, frozen, with a new catalogue, or averaged."""
