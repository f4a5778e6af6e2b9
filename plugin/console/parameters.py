"""The types of what a request may hold."""

from typing import Annotated

from fastapi import Path
from pydantic import AfterValidator, BeforeValidator, StringConstraints

MAX_ID = 2**31 - 1
Id = Annotated[int, Path(ge=1, le=MAX_ID)]
Text = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=256), AfterValidator(lambda text: text.replace("\0", ""))
]
Blank = BeforeValidator(lambda given: given or None)
"""A form sends its empty fields too."""
