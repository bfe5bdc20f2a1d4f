#include "copies.hpp"

#include <cuferry/memcpy.hpp>

#include <algorithm>
#include <thread>

#include "support/pattern.hpp"

namespace bench {
namespace {

using namespace support;

constexpr std::size_t slack = 8_KiB;
std::size_t capacity = 0;  // The most bytes that one copy may take.

class arena {
 public:
  arena(memory kind, std::size_t bytes) : whole_(kind, bytes + 2 * slack) {
    fill_pattern(whole_, 1);
  }

  /// Where the next copy of `bytes` goes.
  std::byte* peek(std::size_t bytes) {
    if (next_ + bytes + slack > whole_.size()) next_ = 0;
    return whole_.data() + next_;
  }

  std::byte* take(std::size_t bytes) {
    std::byte* const part = peek(bytes);
    next_ += bytes / 4_KiB * 4_KiB + slack;
    return part;
  }

 private:
  buffer whole_;
  std::size_t next_ = 0;
};

// These are never freed, because CUDA may be gone when static destructors run.
arena& host_arena(memory kind) {
  if (kind == memory::pinned) {
    static auto* const pinned = new arena(kind, capacity);
    return *pinned;
  }
  static auto* const pageable = new arena(kind, 2 * capacity);
  return *pageable;
}

std::byte* device_side(const rotating_copy& copy) {
  return device_memory() + (copy.misaligned ? 6 : 0);
}

/// Ordinary memory starts 16 bytes past a page boundary, as a large `malloc` does.
std::size_t host_offset(const rotating_copy& copy) {
  if (copy.misaligned) return 3;
  return copy.host_kind == memory::pageable ? 16 : 0;
}

cudaMemcpyKind kind_of(way towards) {
  return towards == way::up ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost;
}

}  // namespace

void prepare_copies(std::size_t largest) {
  capacity = largest + 1_MiB;
  host_arena(memory::pageable);
  device_memory();
  cuferry::default_engine().prepare();
}

std::byte* cold_host(memory kind, std::size_t bytes) { return host_arena(kind).take(bytes); }

std::byte* device_memory() {
  static const auto* const device = new buffer(device_pattern(2, capacity));
  return device->data();
}

void raw_copy(void* dst, const void* src, std::size_t bytes, way towards) {
  cuda_try(cudaMemcpy(dst, src, bytes, kind_of(towards)));
  if (towards == way::up) cuda_try(cudaStreamSynchronize(nullptr));
}

contender after_pause(const contender& one, std::chrono::microseconds pause) {
  return [=] {
    std::this_thread::sleep_for(pause);
    return one();
  };
}

contender rotating_copy::by(const call& copy) const {
  return [*this, copy] {
    std::byte* const host = cold_host(host_kind, bytes) + host_offset(*this);
    std::byte* const device = device_side(*this);
    const bool up = towards == way::up;
    return seconds_of(
        [&] { copy(up ? device : host, up ? host : device, bytes, kind_of(towards)); });
  };
}

contender rotating_copy::raw() const {
  return by([*this](void* dst, const void* src, std::size_t size, cudaMemcpyKind) {
    raw_copy(dst, src, size, towards);
  });
}

contender rotating_copy::link() const {
  return rotating_copy{towards, bytes, memory::pinned}.by(
      [](void* dst, const void* src, std::size_t size, cudaMemcpyKind kind) {
        cuda_try(cudaMemcpyAsync(dst, src, size, kind, nullptr));
        cuda_try(cudaStreamSynchronize(nullptr));
      });
}

contender rotating_copy::blocking(const cuferry::policy& how) const {
  return by([how](void* dst, const void* src, std::size_t size, cudaMemcpyKind) {
    cuferry::memcpy(dst, src, size, how);
  });
}

contender rotating_copy::async(const cuferry::policy& how) const {
  return by([how](void* dst, const void* src, std::size_t size, cudaMemcpyKind) {
    cuferry::memcpy_async(dst, src, size, how).wait();
  });
}

void rotating_copy::verify(const contender& candidate) const {
  static std::uint64_t key = 2;
  std::byte* const host = host_arena(host_kind).peek(bytes) + host_offset(*this);
  fill_pattern(host, bytes, ++key);
  if (towards == way::down) {
    raw_copy(device_side(*this), host, bytes, way::up);
    fill_pattern(host, bytes, 0);
  }
  candidate();
  if (towards == way::up) raw_copy(host, device_side(*this), bytes, way::down);
  check_bytes(holds_pattern(host, bytes, key));
}

repeated_copy::repeated_copy(way towards, std::size_t bytes, memory host_kind)
    : src_(towards == way::up ? host_kind : memory::device, bytes),
      dst_(towards == way::up ? memory::device : host_kind, bytes) {
  const buffer& host = towards == way::up ? src_ : dst_;
  const buffer& device = towards == way::up ? dst_ : src_;
  fill_pattern(host, towards == way::up ? 2 : 1);
  cuda_try(cudaMemcpy(device.data(), host.data(), bytes, cudaMemcpyDefault));
  cuda_try(cudaStreamSynchronize(nullptr));
  fill_pattern(host, towards == way::up ? 1 : 2);
}

void repeated_copy::raw(std::size_t chunk) const {
  chunk = std::min(chunk, src_.size());
  for (std::size_t at = 0; at < src_.size(); at += chunk) {
    cuda_try(cudaMemcpyAsync(dst_.data() + at, src_.data() + at, std::min(chunk, src_.size() - at),
                             cudaMemcpyDefault, where()));
  }
  cuda_try(cudaStreamSynchronize(where()));
}

void repeated_copy::ours(const cuferry::policy& how) const {
  cuferry::memcpy(dst_.data(), src_.data(), src_.size(), how);
}

void repeated_copy::ours_async(const cuferry::policy& how) const {
  cuferry::memcpy_async(dst_.data(), src_.data(), src_.size(), how).wait();
}

void repeated_copy::ours_unwatched(const cuferry::policy& how) const {
  cuferry::memcpy_async(dst_.data(), src_.data(), src_.size(), how).detach();
  cuda_try(cudaStreamSynchronize(where()));
}

void repeated_copy::verify() const { check_bytes(holds_pattern(contents(dst_), 1)); }

}  // namespace bench
