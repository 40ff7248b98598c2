"""Better controllers from finished rules: by tuning their numbers, or by mirroring them."""
