"""A model on disk: its weights, its tokenizer and its chat template."""
