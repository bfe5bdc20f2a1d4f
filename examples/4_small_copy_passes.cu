// A small copy is stuck behind a large one on another stream, and then passes it in two ways.

#include <cuferry/cuferry.cuh>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <thread>

namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <class Bulk, class Small>
void show(const char* name, const Bulk& start_bulk, const Small& copy_small) {
  std::chrono::duration<double, std::micro> took{};
  for (int run = 0; run < 3; ++run) {  // The last is warm.
    start_bulk();
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    const auto start = std::chrono::steady_clock::now();
    copy_small();
    took = std::chrono::steady_clock::now() - start;
    check(cudaDeviceSynchronize());
  }
  std::printf("%-40s %7.0f us\n", name, took.count());
}

}  // namespace

int main() try {
  constexpr std::size_t large = 250'000'000;
  constexpr std::size_t small = 800;
  cuferry::default_engine().prepare();  // An urgent copy needs the kernels to be loaded.
  cuferry::pinned_buffer large_host(large);
  cuferry::pinned_buffer small_host(small);
  void* device = nullptr;
  cudaStream_t first = nullptr;
  cudaStream_t second = nullptr;
  check(cudaMalloc(&device, large));
  check(cudaStreamCreateWithFlags(&first, cudaStreamNonBlocking));
  check(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));

  const auto plain_bulk = [&] {
    check(cudaMemcpyAsync(large_host.data(), device, large, cudaMemcpyDefault, first));
  };
  const auto plain_small = [&] {
    check(cudaMemcpyAsync(small_host.data(), device, small, cudaMemcpyDefault, second));
    check(cudaStreamSynchronize(second));
  };
  const auto background_bulk = [&] {
    cuferry::memcpy_async(large_host.data(), device, large, cuferry::on(first).background())
        .detach();
  };
  const cuferry::policy urgent = cuferry::on(second).urgent();
  const auto urgent_small = [&] { cuferry::memcpy(small_host.data(), device, small, urgent); };

  std::puts("800 bytes down, while 250 MB go down on another stream:");
  show("both plain", plain_bulk, plain_small);
  show("the large one is .background()", background_bulk, plain_small);
  show("the small one is .urgent()", plain_bulk, urgent_small);
  std::printf("Why that route: %s.\n",
              cuferry::explain(small_host.data(), device, small, urgent).reason);

  check(cudaStreamDestroy(first));
  check(cudaStreamDestroy(second));
  check(cudaFree(device));
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
