from setuptools import find_packages, setup

setup(
    packages=[*find_packages(include=["pyvox*"]), "pyvox.kernels"],
    package_dir={"pyvox": "pyvox", "pyvox.kernels": "kernels"},
)
