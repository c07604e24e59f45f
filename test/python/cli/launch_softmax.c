/* Calls, on the mock driver, the launcher that `tilewright compile --emit c` wrote for a softmax.
   Usage: launch_softmax CAPTURING, which is 0 or 1. Prints the size of the clusters that it took.
 */

#include "softmax.h"

#include <stdio.h>
#include <stdlib.h>

int64_t *mockValue(const char *name);

int main(int count, char **words) {
  CUcontext context = NULL;
  CUstream stream = NULL;
  softmax_kernel kernel;
  if (count != 2 || cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) ||
      cuCtxSetCurrent(context) || cuStreamCreate(&stream, 0) || softmax_load(&kernel))
    return 2;
  *mockValue("dry") = 1;
  *mockValue("capturing") = atoi(words[1]) ? (int64_t)stream : 0;
  if (softmax_launch(&kernel, stream, 1, 1, 1, 4096, 4096) || *mockValue("spoilt_captures"))
    return 1;
  printf("%d\n", (int)*mockValue("cluster"));
  return 0;
}
