class StreamrecError(Exception):
    """A failure that the user can mend. Its message names the cause in one line."""


class InvalidRecordError(StreamrecError):
    """A Kafka record or a file's row that breaks the contract."""
