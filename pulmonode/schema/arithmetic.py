"""The numbers in which marks are scored. A score differs slightly from one to another."""

from typing import Literal

Arithmetic = Literal["float32", "float16", "int8"]
