// Ranks on one node split its CPUs by themselves. Each uploads and then downloads for two seconds,
// and prints its share of the link.
//
//     torchrun --standalone --nproc-per-node 4 --no-python 8_shared_node
//     mpirun -n 4 --bind-to none 8_shared_node
//
// They all use the GPU that is current, so without CUDA_VISIBLE_DEVICES they share one link too.

#include <cuferry/cuferry.hpp>

#include <cuda/std/span>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <stdexcept>
#include <string>
#include <thread>
#include <vector>

namespace {

using namespace std::chrono_literals;
using steady = std::chrono::steady_clock;

int local_ranks() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    if (const char* value = std::getenv(name)) return std::stoi(value);  // NOLINT(concurrency-*)
  }
  return 1;
}

/// Stands in for `MPI_Barrier`, among the children of one launcher.
class barrier {
 public:
  barrier() {
    const int file = ::shm_open(name_.c_str(), O_CREAT | O_RDWR, 0600);
    void* shared = MAP_FAILED;
    if (file >= 0 && ::ftruncate(file, sizeof *arrivals_) == 0) {
      shared = ::mmap(nullptr, sizeof *arrivals_, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    }
    if (shared == MAP_FAILED) throw std::runtime_error("found no shared memory");
    arrivals_ = static_cast<std::atomic<int>*>(shared);
  }

  void wait() {
    ++*arrivals_;
    expected_ += local_ranks();
    const auto limit = steady::now() + 60s;
    while (*arrivals_ < expected_ && steady::now() < limit) std::this_thread::sleep_for(100us);
    ::shm_unlink(name_.c_str());
    if (*arrivals_ < expected_) throw std::runtime_error("another rank never arrived");
  }

 private:
  std::string name_ = "/cuferry-example-" + std::to_string(::getppid());
  std::atomic<int>* arrivals_;
  int expected_ = 0;
};

/// In GB/s. Only the copies that end while all ranks are still copying count.
template <class Copy>
double rate_of(barrier& ranks, std::size_t bytes, const Copy& copy) {
  ranks.wait();
  const auto start = steady::now();
  auto last = start;
  double moved = 0;
  for (copy(); steady::now() < start + 2s; copy()) {
    last = steady::now();
    moved += static_cast<double>(bytes);
  }
  return moved / std::chrono::duration<double, std::nano>(last - start).count();
}

}  // namespace

int main() try {
  std::vector<unsigned> host(std::size_t{64} << 20);
  std::iota(host.begin(), host.end(), static_cast<unsigned>(::getpid()));
  std::vector<unsigned> back(host.size());
  const std::size_t bytes = host.size() * sizeof(unsigned);
  void* memory = nullptr;
  if (cudaMalloc(&memory, bytes) != cudaSuccess) throw std::runtime_error("found no device memory");
  const cuda::std::span device(static_cast<unsigned*>(memory), host.size());
  cuferry::default_engine().prepare();

  barrier ranks;
  const double up = rate_of(ranks, bytes, [&] { cuferry::copy(host, device); });
  const double down = rate_of(ranks, bytes, [&] { cuferry::copy(device, back); });
  std::printf("%.2f GB/s up and %.2f GB/s down with %d workers\n", up, down,
              cuferry::default_engine().stats().workers);
  return back == host ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return EXIT_FAILURE;
}
