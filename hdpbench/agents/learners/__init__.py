"""The learning algorithms, and the base class of those that take a memory."""
