from types import ModuleType

from torch import Tensor

instruction_sets: dict[str, ModuleType]

def prefer_huge_pages(tensor: Tensor, size: int, /) -> None: ...
def release_scratch() -> None: ...
