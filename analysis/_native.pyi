from collections.abc import Callable
from pathlib import Path

def survey(
    path: Path, question: str, progress: Callable[[int], None]
) -> tuple[str, list[bytes]]: ...
def intended_gaps(load: str, wire_ns: float, count: int) -> bytes: ...
