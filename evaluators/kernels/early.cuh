// Programmatic dependent launch. A kernel that is launched `early` starts once every block of the
// one before has ended or let it. Until it has awaited its inputs, it may read only constants, and
// write nothing. Its pointers to those inputs must not be `__restrict__`, which lets loads move up.

__device__ void let_next_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
