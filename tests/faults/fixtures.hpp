#pragma once

#include "model/model.hpp"
#include "support/buffers.hpp"

/// A fixture for tests that change the modelled machine. It puts the usual one back.
struct changed_machine {
  changed_machine() = default;
  changed_machine(const changed_machine&) = delete;
  changed_machine& operator=(const changed_machine&) = delete;
  ~changed_machine() { model::settings() = usual; }

  const model::machine usual = model::settings();
};

/// Resets the device after the test's own objects are gone, which ends the fault.
struct faulting_device {
  faulting_device() = default;
  faulting_device(const faulting_device&) = delete;
  faulting_device& operator=(const faulting_device&) = delete;
  ~faulting_device() { cudaDeviceReset(); }
};

inline support::buffer on_second_device(std::size_t bytes) {
  support::cuda_try(cudaSetDevice(1));
  support::buffer device(support::memory::device, bytes);
  support::cuda_try(cudaSetDevice(0));
  return device;
}
