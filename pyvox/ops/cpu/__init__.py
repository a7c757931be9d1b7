"""Launchers of the C++ kernels. pyvox.ops.calls states what every launcher may assume."""
