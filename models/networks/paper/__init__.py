"""The networks of the two source papers that come from torchvision, as stand-ins for the default stages."""

from importlib.util import find_spec

from pulmonode.models.errors import ModelError

if not find_spec("torchvision"):
    raise ModelError("the paper preset needs torchvision: install Pulmonode with its `paper` extra")
