from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    subject: str
    state: Literal["ok", "note", "problem"]
    detail: str
