from types import ModuleType

instruction_sets: dict[str, ModuleType]

def release_scratch() -> None: ...
