// Takes a 5000 x 5000 array through Thrust, and tells how long each way takes.

#include <cuferry/cuferry.cuh>

#include <thrust/reverse.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <vector>

namespace {

void show(const char* what, const cuferry::transfer_report& report) {
  std::printf("%s: %zu bytes in %.2f ms, %.1f GB/s%s\n", what, report.bytes,
              report.time.count() * 1e3, report.bytes_per_second() / 1e9,
              report.staged ? ", staged" : "");
}

}  // namespace

int main() try {
  cuferry::default_engine().prepare();
  std::vector<float> host(std::size_t{5000} * 5000);
  host.front() = 42;

  // Unlike the vector's own constructors, it doesn't fill the memory first.
  thrust::device_vector<float> device = cuferry::to_device(host);
  const auto timed = cuferry::policy().timed();
  show("Up again", cuferry::copy_async(host, device, timed).report());

  thrust::reverse(device.begin(), device.end());
  cuferry::pinned_vector<float> pinned(device.size());
  show("Down, to pinned memory", cuferry::copy_async(device, pinned, timed).report());
  const cuferry::host_array<float> fresh = cuferry::to_host(device);
  return pinned.back() == 42 && fresh[fresh.size() - 1] == 42 ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
