"""A graph once it is read: checked content, its sampling format, and sharing both between ranks."""
