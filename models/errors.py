"""Errors whose message tells the user what to put right."""


class ModelError(Exception):
    """A model folder or a device that cannot be used."""


class DataError(Exception):
    """Training or evaluation data that cannot be used."""
