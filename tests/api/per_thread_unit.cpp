#define CUDA_API_PER_THREAD_DEFAULT_STREAM

#include <cuferry/policy.hpp>

#include <cuda/stream_ref>

#include <vector>

// NOLINTNEXTLINE(misc-use-internal-linkage)
std::vector<cuferry::policy> per_thread_default_policies() {
  return {{}, cuferry::on(nullptr), cuda::stream_ref(cudaStream_t{})};
}
