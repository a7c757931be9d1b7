"""Builds the CPU kernels once per instruction set. Torch is not needed here."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from setuptools import Extension, find_packages, setup
from setuptools.command.build_ext import build_ext

FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-fno-math-errno", "-fno-trapping-math"]
FLAGS += [
    "-ffp-contract=fast",
    "-Wno-psabi",
    "-Wno-uninitialized",
    *os.environ.get("PYVOX_CXXFLAGS", "").split(),
]
AVX2 = ["-mavx2", "-mfma"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mprefer-vector-width=512"]
# Oldest first: of an inline function that several sets share, the linker keeps the first copy.
INSTRUCTION_SETS = {"baseline": []}
if platform.machine() == "x86_64":
    INSTRUCTION_SETS |= {"avx2": AVX2, "avx512": AVX512}

SHARED = ["csrc/bindings.cpp", "csrc/runtime.cpp"]
KERNELS = sorted({str(path) for path in Path("csrc").glob("*.cpp")} - set(SHARED))


def is_current(target: Path) -> bool:
    """Whether an object is newer than everything that its last compilation read."""
    rule = target.with_suffix(".d")
    if not (target.exists() and rule.exists()):
        return False
    inputs = [Path(word) for word in rule.read_text().split() if word.startswith("csrc/")]
    return all(path.exists() and path.stat().st_mtime < target.stat().st_mtime for path in inputs)


class BuildPerInstructionSet(build_ext):
    def compile_one(self, source: str, name: str) -> str:
        folder = str(Path(self.build_temp, name))
        (target,) = self.compiler.object_filenames([source], output_dir=folder)
        if self.force or not is_current(Path(target)):
            flags = [*FLAGS, *INSTRUCTION_SETS[name], f"-DPYVOX_ISA={name}", "-MMD"]
            self.compiler.compile(
                [source], folder, include_dirs=[pybind11.get_include()], extra_postargs=flags
            )
        return target

    def build_extension(self, extension: Extension) -> None:
        jobs = [(source, "baseline") for source in SHARED]
        jobs += [(source, name) for name in INSTRUCTION_SETS for source in KERNELS]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(pool.map(lambda job: self.compile_one(*job), jobs))
        target = self.get_ext_fullpath(extension.name)
        self.compiler.link_shared_object(objects, target, extra_postargs=FLAGS, target_lang="c++")


setup(
    packages=[*find_packages(include=["pyvox*"]), "pyvox.kernels"],
    package_dir={"pyvox": "pyvox", "pyvox.kernels": "kernels"},
    ext_modules=[]
    if os.environ.get("PYVOX_SKIP_KERNELS")
    else [Extension("pyvox._native", SHARED + KERNELS)],
    cmdclass={"build_ext": BuildPerInstructionSet},
)
