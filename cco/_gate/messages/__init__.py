"""One model of a conversation, and a small reader for each provider's format.

Every format is translated into OpenAI's chat messages, which are what overseers are given.
"""
