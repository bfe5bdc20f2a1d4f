#pragma once

#include <cuferry/types.h>
#include <cuferry/error.hpp>

#include <cstddef>
#include <cstdio>
#include <functional>

CUFERRY_NAMESPACE_BEGIN

/// Stands for the calling thread's current device wherever a device number is taken.
inline constexpr int current_device = CUFERRY_CURRENT_DEVICE;

namespace detail {

struct print_error {
  void operator()(const error& failure) const { std::fprintf(stderr, "%s\n", failure.what()); }
};

}  // namespace detail

/// The settings of an `engine`.
struct config {
  int device = current_device;

  /// The most memory that the engine pins, at least 1 MiB.
  std::size_t staging_bytes = CUFERRY_DEFAULT_STAGING_BYTES;

  /// The most of it that one busy stream holds, at least 256 KiB.
  std::size_t stream_staging_bytes = CUFERRY_DEFAULT_STREAM_STAGING_BYTES;

  /// The number of copying threads. Zero chooses from the process's affinity and CPU quota, and
  /// leaves copies to the driver while the CPUs are too busy for threads to help.
  int workers = 0;

  /// The number of copy engines to plan for. Zero asks the device.
  int copy_engines = 0;

  /// Receives the failures that nobody waited for, on whichever calling thread finds them. It must
  /// not throw.
  std::function<void(const error&)> on_error = detail::print_error();

  /// The most host memory that its asynchronous saves hold together, at least 1 MiB. Zero is 4 GiB,
  /// or this process's part of a quarter of the memory if that is less.
  std::size_t file_buffer_bytes = 0;

  /// Keeps the workers spinning for a second after each copy, so that they can share even a small
  /// one. It is for a program that can spare their CPUs.
  bool low_latency = false;
};

CUFERRY_NAMESPACE_END
