"""Runs the CUDA build of the kernels on a CPU, and counts what a call would cost a GPU. See docs/gpu-simulator.md."""

from gpu_sim.costs import Costs, counting
from gpu_sim.simulator import KernelFault, Simulator, added_header, needs_simulator

__all__ = ["Costs", "KernelFault", "Simulator", "added_header", "counting", "needs_simulator"]
