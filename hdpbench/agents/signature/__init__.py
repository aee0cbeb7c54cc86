"""The signature transform, and features built on it."""
