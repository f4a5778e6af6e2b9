"""Pulmonode finds lung nodules in chest CT. It is research software, not a certified medical device."""

__version__ = "0.2.0"
