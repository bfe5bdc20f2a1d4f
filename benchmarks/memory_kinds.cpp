// Blocking copies of shared, file-backed and managed memory, both new and used.

#include <cuferry/memcpy.hpp>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "copies.hpp"
#include "support/pattern.hpp"
#include "workloads.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::size_t copied_bytes = 64_MiB;

/// Puts one side of a copy into the state that the case is about, and returns its address. It is
/// called before each copy, outside the timer. A source keeps its contents.
using side = std::function<std::byte*()>;

side fixed(std::byte* data) {
  return [data] { return data; };
}

/// A new file with no name: in shared memory, or else on the working directory's disk.
int open_nameless(bool in_memory) {
  return in_memory ? ::memfd_create("shared", MFD_CLOEXEC)
                   : ::open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
}

/// A shared mapping of a file, which it closes.
class mapped_file {
 public:
  explicit mapped_file(int descriptor) : descriptor_(descriptor) { remap(true); }
  mapped_file(const mapped_file&) = delete;
  mapped_file& operator=(const mapped_file&) = delete;
  ~mapped_file() { ::close(descriptor_); }

  [[nodiscard]] std::byte* data() const { return pages_.get(); }

  /// Replaces the mapping with one that nothing has touched. `discard` frees the file's pages too.
  void remap(bool discard) {
    pages_.reset();
    if (discard &&
        (::ftruncate(descriptor_, 0) != 0 || ::ftruncate(descriptor_, copied_bytes) != 0)) {
      throw std::runtime_error("can't make a file to map");
    }
    void* const pages =
        ::mmap(nullptr, copied_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (pages == MAP_FAILED) throw std::runtime_error("can't map a file");
    pages_.reset(static_cast<std::byte*>(pages));
  }

 private:
  static void unmap(std::byte* pages) { ::munmap(pages, copied_bytes); }

  int descriptor_;
  std::unique_ptr<std::byte, void (*)(std::byte*)> pages_{nullptr, unmap};
};

void migrate(const buffer& managed, bool to_gpu) {
#if CUDART_VERSION >= 13000
  const cudaMemLocation place{to_gpu ? cudaMemLocationTypeDevice : cudaMemLocationTypeHost, 0};
  cuda_try(cudaMemPrefetchAsync(managed.data(), managed.size(), place, 0, nullptr));
#else
  cuda_try(cudaMemPrefetchAsync(managed.data(), managed.size(), to_gpu ? 0 : cudaCpuDeviceId));
#endif
  cuda_try(cudaStreamSynchronize(nullptr));
}

void race_sides(benchmark::State& state, way towards, const side& host, const side& device,
                const target& goal) {
  const side& source = towards == way::up ? host : device;
  const side& destination = towards == way::up ? device : host;
  std::byte* dst = nullptr;
  const auto timed = [&](const auto& copy) -> contender {
    return [&, copy] {
      dst = destination();
      const std::byte* const src = source();
      return seconds_of([&] { copy(src); });
    };
  };
  const contender ours = timed([&](const void* src) { cuferry::memcpy(dst, src, copied_bytes); });
  const contender raw = timed([&](const void* src) { raw_copy(dst, src, copied_bytes, towards); });

  // The patterns pass through memory that is warm already, which keeps the case short.
  std::byte* const scratch = cold_host(memory::pinned, copied_bytes);
  static std::uint64_t key = 10'000;
  const auto fill_source = [&] {
    fill_pattern(scratch, copied_bytes, ++key);
    cuda_try(cudaMemcpy(source(), scratch, copied_bytes, cudaMemcpyDefault));
    cuda_try(cudaStreamSynchronize(nullptr));
  };
  const auto verify = [&] {
    fill_source();
    ours();
    fill_pattern(scratch, copied_bytes, 0);
    cuda_try(cudaMemcpy(scratch, dst, copied_bytes, cudaMemcpyDefault));
    check_bytes(holds_pattern(scratch, copied_bytes, key));
  };
  fill_source();
  race_by_mean(state, {repeating(ours), repeating(raw), verify}, goal);
}

/// A new source is a new mapping of cached pages, and a new destination has no pages yet.
void add_mapped(bool in_memory, bool is_new, way towards) {
  const std::string kind = in_memory ? "kinds/shared/" : "kinds/file/";
  add_case(kind + (is_new ? "new/" : "used/") + name_of(towards), 1, [=](benchmark::State& state) {
    mapped_file file(open_nameless(in_memory));
    const side host = [&] {
      if (is_new) file.remap(towards == way::down);
      return file.data();
    };
    race_sides(state, towards, host, fixed(device_memory()), at_least(0.9));
  });
}

side ordinary_memory() { return fixed(cold_host(memory::pageable, copied_bytes)); }

void add_used_managed(bool on_gpu, way towards) {
  const std::string place = on_gpu ? "on_gpu/" : "on_host/";
  add_case("kinds/managed/" + place + name_of(towards), 1, [=](benchmark::State& state) {
    const buffer managed(memory::managed, copied_bytes);
    const side device = [&] {
      migrate(managed, on_gpu);
      return managed.data();
    };
    race_sides(state, towards, ordinary_memory(), device, at_least(on_gpu ? 3 : 0.9));
  });
}

/// New managed memory holds nothing, so it is only ever a destination.
void new_managed(benchmark::State& state) {
  buffer managed(memory::managed, copied_bytes);
  const side device = [&] {
    managed = buffer(memory::managed, copied_bytes);
    return managed.data();
  };
  race_sides(state, way::up, ordinary_memory(), device, at_least(0.9));
}

}  // namespace

void add_memory_kind_cases() {
  for (const bool in_memory : {true, false}) {
    for (const bool is_new : {true, false}) {
      for (const way towards : {way::up, way::down}) add_mapped(in_memory, is_new, towards);
    }
  }
  add_case("kinds/managed/new/up", 1, new_managed);
  for (const bool on_gpu : {false, true}) {
    for (const way towards : {way::up, way::down}) add_used_managed(on_gpu, towards);
  }
}

}  // namespace bench
