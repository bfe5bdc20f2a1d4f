// Contexts that come and go, which only a real GPU has.

#include <cuferry/detail/cuda/driver.hpp>

#include <filesystem>
#include <iterator>

#include "testing.hpp"

// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define CONTEXT_CALL(name, version, ...)                                                 \
  cuferry::detail::check(reinterpret_cast<PFN_##name##_v##version>(                      \
                             cuferry::detail::entry_point(#name, version))(__VA_ARGS__), \
                         #name)

namespace {

std::ptrdiff_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

/// Runs `round` several times, and checks that the later ones leave no memory or threads behind.
template <class Round>
void check_flat(const Round& round) {
  round();
  round();
  const std::size_t resident = resident_bytes();
  const std::ptrdiff_t threads = thread_count();
  for (int i = 0; i < 4; ++i) round();
  CHECK(resident_bytes() < resident + 48_MiB);
  CHECK(thread_count() <= threads);
}

}  // namespace

#if CUDA_VERSION >= 12050
TEST_CASE("green contexts that come and go leave nothing behind, and take every call") {
  const buffer host(memory::pageable, 128_MiB);
  const buffer device(memory::device, host.size());
  const auto engine = test_engine();
  check_flat([&] {
    CUdevResource all{};
    CUdevResource some{};
    unsigned groups = 1;
    CUdevResourceDesc description = nullptr;
    CUgreenCtx green = nullptr;
    CUcontext context = nullptr;
    CUstream where = nullptr;
    CONTEXT_CALL(cuDeviceGetDevResource, 12040, 0, &all, CU_DEV_RESOURCE_TYPE_SM);
    CONTEXT_CALL(cuDevSmResourceSplitByCount, 12040, &some, &groups, &all, nullptr, 0, 16);
    CONTEXT_CALL(cuDevResourceGenerateDesc, 12040, &description, &some, 1);
    CONTEXT_CALL(cuGreenCtxCreate, 12040, &green, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
    CONTEXT_CALL(cuGreenCtxStreamCreate, 12050, &where, green, CU_STREAM_NON_BLOCKING, 0);
    CONTEXT_CALL(cuCtxFromGreenCtx, 12040, &context, green);

    fill_pattern(host, 1);
    cuferry::copy(host, device, where);
    fill_pattern(host, 2);
    cuferry::copy(device, host, where);
    CHECK(holds_pattern(host, 1));
    check_every_call(host.data(), device.data(), 3_MiB, where);
    check_every_call(host.data(), device.data(), 64_KiB, cuferry::on(where).with(engine).timed());
    CONTEXT_CALL(cuCtxPushCurrent, 4000, context);
    check_every_call(host.data(), device.data(), 3_MiB, {});
    const void* pinned = cuferry::pinned_buffer(1_MiB).data();
    CONTEXT_CALL(cuCtxPopCurrent, 4000, &context);
    CHECK_FALSE(is_pinned(pinned, 1));
    cuda_try(cudaStreamDestroy(where));
    CONTEXT_CALL(cuGreenCtxDestroy, 12040, green);
  });
}
#endif

TEST_CASE("contexts that come and go leave nothing behind") {
  const buffer host(memory::pageable, 128_MiB);
  fill_pattern(host, 1);
  check_flat([&] {
    CUcontext context = nullptr;
    using create = CUresult (*)(CUcontext*, unsigned, CUdevice);
    REQUIRE(reinterpret_cast<create>(cuferry::detail::entry_point("cuCtxCreate", 3020))(
                &context, 0, 0) == CUDA_SUCCESS);
    {
      const buffer device(memory::device, host.size());
      cuferry::copy(host, device);
      cuferry::copy(device, host);
      CHECK(holds_pattern(host, 1));
    }
    CONTEXT_CALL(cuCtxDestroy, 4000, context);
  });
}
