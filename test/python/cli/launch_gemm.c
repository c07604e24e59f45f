/* Multiplies with the launcher that `tilewright compile --emit c` wrote for a GEMM.
   Usage: launch_gemm M N K, with the two float16 matrices on the input. Writes the product. */

#include "gemm.h"

#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result) {
  if (result) {
    fprintf(stderr, "CUDA error %d\n", result);
    exit(1);
  }
}

static CUdeviceptr upload(size_t bytes) {
  CUdeviceptr memory = 0;
  void *host = malloc(bytes);
  if (fread(host, 1, bytes, stdin) != bytes)
    exit(2);
  check(cuMemAlloc(&memory, bytes));
  check(cuMemcpyAsync(memory, (CUdeviceptr)host, bytes, NULL));
  check(cuStreamSynchronize(NULL));
  free(host);
  return memory;
}

int main(int count, char **words) {
  if (count != 4)
    return 2;
  int m = atoi(words[1]);
  int n = atoi(words[2]);
  int k = atoi(words[3]);
  CUcontext context = NULL;
  check(cuInit(0));
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));

  CUdeviceptr a = upload(2 * m * k);
  CUdeviceptr b = upload(2 * k * n);
  CUdeviceptr out = 0;
  size_t bytes = 4 * m * n;
  check(cuMemAlloc(&out, bytes));

  gemm_kernel kernel;
  check(gemm_load(&kernel));
  check(gemm_launch(&kernel, NULL, (m + 127) / 128, (n + 63) / 64, 1, out, a, b, m, n, k, 0.5F));
  void *host = malloc(bytes);
  check(cuMemcpyAsync((CUdeviceptr)host, out, bytes, NULL));
  check(cuStreamSynchronize(NULL));
  check(gemm_unload(&kernel));
  return fwrite(host, 1, bytes, stdout) != bytes;
}
