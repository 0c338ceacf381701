#include <cuda_runtime.h>

__global__ void twice(int *number) { *number *= 2; }

// Doubles a number on the GPU, and returns CUDA's status.
extern "C" int double_it(int *number) {
    int *on_gpu;
    if (cudaError_t status = cudaMalloc(&on_gpu, sizeof(int))) return status;
    if (cudaError_t status = cudaMemcpy(on_gpu, number, sizeof(int), cudaMemcpyHostToDevice)) return status;
    twice<<<1, 1>>>(on_gpu);
    if (cudaError_t status = cudaGetLastError()) return status;
    return cudaMemcpy(number, on_gpu, sizeof(int), cudaMemcpyDeviceToHost);
}

extern "C" const char *describe(int status) { return cudaGetErrorString((cudaError_t)status); }
