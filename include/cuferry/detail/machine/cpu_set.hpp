#pragma once

#include <cuferry/detail/common/macros.hpp>

#include <pthread.h>
#include <sched.h>
#include <sys/types.h>

#include <array>
#include <cstddef>

CUFERRY_DETAIL_BEGIN

/// A set of CPUs. A plain `cpu_set_t` ends at 1,024, and Linux refuses it on a larger machine.
class cpu_set {
 public:
  /// The most CPUs that Linux can be built for.
  static constexpr std::size_t capacity = 8192;

  /// Those on which a thread may run. Zero is the calling thread. Empty if there is no such thread.
  static cpu_set of_thread(pid_t thread) {
    cpu_set cpus;
    ::sched_getaffinity(thread, bytes, cpus.masks_.data());
    return cpus;
  }

  /// Linux ignores the CPUs that the process may not use, and changes nothing if that is all.
  void confine_thread(pid_t thread = 0) const { ::sched_setaffinity(thread, bytes, masks_.data()); }

  /// Has a new thread start on these CPUs, rather than wait for a turn on its creator's.
  void confine(pthread_attr_t& new_thread) const {
    ::pthread_attr_setaffinity_np(&new_thread, bytes, masks_.data());
  }

  void add(std::size_t cpu) { CPU_SET_S(cpu, bytes, masks_.data()); }

  [[nodiscard]] bool contains(std::size_t cpu) const {
    return CPU_ISSET_S(cpu, bytes, masks_.data());
  }

  [[nodiscard]] int count() const { return CPU_COUNT_S(bytes, masks_.data()); }

  cpu_set& operator|=(const cpu_set& other) {
    CPU_OR_S(bytes, masks_.data(), masks_.data(), other.masks_.data());
    return *this;
  }

  cpu_set& operator&=(const cpu_set& other) {
    CPU_AND_S(bytes, masks_.data(), masks_.data(), other.masks_.data());
    return *this;
  }

  bool operator==(const cpu_set& other) const {
    return CPU_EQUAL_S(bytes, masks_.data(), other.masks_.data());
  }

 private:
  static constexpr std::size_t bytes = capacity / 8;

  std::array<cpu_set_t, capacity / CPU_SETSIZE> masks_{};
};

CUFERRY_DETAIL_END
