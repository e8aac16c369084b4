"""Chat models, and the overseers that ask a language model."""
