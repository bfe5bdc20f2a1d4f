#include "gpu.hpp"

#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>

#include "resources.hpp"

namespace report {

gpu_facts open_gpu(int device) {
  int count = 0;
  require(cudaGetDeviceCount(&count), "found no usable CUDA driver or device");
  const std::string named = "device " + std::to_string(device);
  if (device >= count) {
    throw std::runtime_error("there is no " + named + ": CUDA sees " + std::to_string(count) +
                             ", and counts from 0");
  }

  gpu_facts gpu;
  cudaDeviceProp properties{};
  std::size_t total_bytes = 0;
  const std::string problem = "can't use " + named;
  require(cudaSetDevice(device), problem);
  require(cudaGetDeviceProperties(&properties, device), problem);
  require(cudaMemGetInfo(&gpu.free_bytes, &total_bytes), problem);
  require(cudaDriverGetVersion(&gpu.driver_version), problem);

  std::array<char, 32> address{};
  std::snprintf(address.data(), address.size(), "%04x:%02x:%02x.0", properties.pciDomainID,
                properties.pciBusID, properties.pciDeviceID);
  gpu.device = device;
  gpu.name = properties.name;
  gpu.pci_address = address.data();
  gpu.copy_engines = properties.asyncEngineCount;
  gpu.shares_host_memory =
      properties.integrated != 0 || properties.pageableMemoryAccessUsesHostPageTables != 0;
  return gpu;
}

}  // namespace report
