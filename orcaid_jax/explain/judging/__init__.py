"""A language model's judgement of which of two surrogates is easier to understand."""
