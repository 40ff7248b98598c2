"""Rules in raw units: making them from a tree, minimising them and printing them."""
