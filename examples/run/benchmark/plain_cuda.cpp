// Ordinary copies with the CUDA runtime, or with a driver function that `dlsym` has found, for
// compare.py. It knows nothing of cuferry.

#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using word = std::uint64_t;

constexpr std::size_t whole = std::size_t{1} << 30;
constexpr std::size_t pinned_bytes = std::size_t{16} << 20;

void check(int status) {
  if (status != 0) throw std::runtime_error("CUDA gave the error " + std::to_string(status));
}

template <class Action>
double seconds_of(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

word digest(const word* data, std::size_t bytes) {
  word sum = 0;
  for (std::size_t i = 0; i < bytes / sizeof(word); i += 509) sum = sum * 31 + data[i];
  return sum;
}

class program {
 public:
  explicit program(bool by_dlsym) : host_(whole / sizeof(word)) {
    std::iota(host_.begin(), host_.end(), word{1});
    check(cudaMalloc(&device_, whole));
    check(cudaMallocHost(&pinned_, pinned_bytes));
    copy(true, host_.data(), whole);
    copy(false, pinned_, pinned_bytes);
    if (!by_dlsym) return;
    download_ = reinterpret_cast<decltype(download_)>(
        ::dlsym(::dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoH_v2"));
  }

  /// A case is `up`, `down`, `down_new`, or a kind of memory, a direction and a size.
  void answer(const std::string& line) {
    std::string name;
    std::string way;
    std::size_t bytes = 0;
    std::istringstream(line) >> name >> way >> bytes;
    if (name == "down_new") {
      const std::unique_ptr<void, void (*)(void*)> fresh(std::malloc(whole), std::free);
      time(false, fresh.get(), whole, 1);
    } else if (bytes == 0) {
      time(name == "up", host_.data(), whole, 1);
    } else {
      const std::size_t calls = std::clamp<std::size_t>((std::size_t{64} << 20) / bytes, 1, 500);
      time(way == "up", name == "pinned" ? pinned_ : host_.data(), bytes, calls);
    }
  }

 private:
  void copy(bool up, void* host, std::size_t bytes) {
    if (up) {
      check(cudaMemcpy(device_, host, bytes, cudaMemcpyHostToDevice));
      check(cudaStreamSynchronize(nullptr));
    } else if (download_ != nullptr) {
      check(download_(host, device_, bytes));
    } else {
      check(cudaMemcpy(host, device_, bytes, cudaMemcpyDeviceToHost));
    }
  }

  /// Prints the time of one call.
  void time(bool up, void* host, std::size_t bytes, std::size_t calls) {
    const double seconds = seconds_of([&] {
      for (std::size_t i = 0; i < calls; ++i) copy(up, host, bytes);
    });
    std::cout << seconds / static_cast<double>(calls) << ' '
              << digest(static_cast<word*>(host), bytes) << '\n'
              << std::flush;
  }

  std::vector<word> host_;
  void* device_ = nullptr;
  void* pinned_ = nullptr;
  int (*download_)(void*, const void*, std::size_t) = nullptr;
};

}  // namespace

int main(int argc, char** argv) try {
  program copies(argc > 1 && std::string(argv[1]) == "dlsym");
  for (std::string line; std::getline(std::cin, line);) copies.answer(line);
  return EXIT_SUCCESS;
} catch (const std::exception& failure) {
  std::fprintf(stderr, "plain_cuda: %s\n", failure.what());
  return EXIT_FAILURE;
}
