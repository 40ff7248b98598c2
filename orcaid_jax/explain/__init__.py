"""Rules for people: plots, the explorer, and a language model's judgement."""
