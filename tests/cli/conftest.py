from tests.support.collector import older_objects_frozen  # noqa: F401
