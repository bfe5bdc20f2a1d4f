#include "workloads.hpp"

#include <cuferry/memcpy.hpp>

#include "busy_cpus.hpp"
#include "support/kernels.hpp"

namespace bench {
namespace {

using namespace support;

/// The stream is never destroyed, because CUDA may be gone when static destructors run.
cudaStream_t workload_stream() {
  static const auto* const own = new stream;
  return own->get();
}

/// One range that spans all of the workload's copies.
rotating_copy range_of(const workload& work) { return {work.towards, work.copies * work.bytes}; }

/// Times an `enqueue` for each copy, the kernels between them, and a sync.
template <class Enqueue>
contender enqueuing(const workload& work, const Enqueue& enqueue) {
  return range_of(work).by([=, where = workload_stream()](std::byte* dst, const std::byte* src,
                                                          std::size_t all, cudaMemcpyKind kind) {
    for (std::size_t at = 0; at < all; at += work.bytes) {
      enqueue(dst + at, src + at, kind);
      if (work.kernel_after_each > 0us) launch_delay(where, work.kernel_after_each);
    }
    cuda_try(cudaStreamSynchronize(where));
  });
}

contender with_cuferry(const workload& work) {
  if (work.calls == form::blocking) return range_of(work).blocking();
  cuferry::policy how = workload_stream();
  if (work.calls == form::async_and_wait) return range_of(work).async(how);
  if (work.read_now) how = how.read_now();
  return enqueuing(work, [how, bytes = work.bytes](void* dst, const void* src, cudaMemcpyKind) {
    cuferry::memcpy_async(dst, src, bytes, how).detach();
  });
}

contender with_raw(const workload& work) {
  if (work.calls == form::blocking) return range_of(work).raw();
  return enqueuing(work, [where = workload_stream(), bytes = work.bytes](void* dst, const void* src,
                                                                         cudaMemcpyKind kind) {
    cuda_try(cudaMemcpyAsync(dst, src, bytes, kind, where));
  });
}

contender after_prelude(const workload& work, const contender& one) {
  if (!work.openmp_region) return after_pause(one, work.pause);
  return after_pause(
      [one] {
        run_openmp_region();
        return one();
      },
      work.pause);
}

}  // namespace

matchup in_this_process(const workload& work) {
  const contender ours = after_prelude(work, with_cuferry(work));
  return {repeating(ours), repeating(after_prelude(work, with_raw(work))),
          [work, ours] { range_of(work).verify(ours); }};
}

void race_by_mean(benchmark::State& state, const matchup& sides, const std::optional<target>& goal,
                  const schedule& plan) {
  const auto times = alternate(state, {sides.ours, sides.raw}, plan);
  sides.verify();
  score_against_raw(state, times, goal);
}

}  // namespace bench
