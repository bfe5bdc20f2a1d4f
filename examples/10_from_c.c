// From C: copy, wait for a transfer, and read an error. Link cuferry::compiled or cuferry::shared.

#include <cuferry/cuferry.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { count = 1 << 22 };

static int host[count];
static int back[count];

static int failed(void) {
  fprintf(stderr, "%s\n", cuferry_last_error());
  return EXIT_FAILURE;
}

int main(void) {
  for (int i = 0; i < count; ++i) host[i] = i;
  void* device = NULL;
  cudaStream_t stream = NULL;
  if (cudaMalloc(&device, sizeof host) != cudaSuccess ||
      cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) != cudaSuccess) {
    fputs("CUDA gave no memory or no stream\n", stderr);
    return EXIT_FAILURE;
  }

  if (cuferry_memcpy(device, host, sizeof host, stream) != 0) return failed();

  // With a place for the transfer, the copy runs in stream order and the call doesn't wait.
  const cuferry_options options = cuferry_on(stream);
  cuferry_transfer* download = NULL;
  if (cuferry_copy(back, device, sizeof back, &options, &download) != 0) return failed();
  if (cuferry_transfer_wait(&download) != 0) return failed();
  if (memcmp(host, back, sizeof host) != 0) return EXIT_FAILURE;
  puts("The array came back whole.");

  if (cuferry_memcpy(NULL, host, sizeof host, stream) != -EINVAL) return EXIT_FAILURE;
  printf("A null pointer gives: %s\n", cuferry_last_error());

  cudaStreamDestroy(stream);
  cudaFree(device);
  return EXIT_SUCCESS;
}
